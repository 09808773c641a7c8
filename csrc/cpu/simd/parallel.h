// Threads and their scratch memory. Which thread takes an item depends on timing, so an item's
// result must not depend on the thread.
#pragma once

#include <atomic>

#include "vec.h"

// Torch's threads are libgomp's. Clang's `#pragma omp` would start a second set beside them, so
// this calls libgomp as GCC's pragma does.
#ifdef SANAIN_GOMP
extern "C" void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);
extern "C" int omp_get_thread_num();
#endif

namespace sanain::SANAIN_VARIANT {

// Calls body(worker, i) for each i in [0, count). The body must not throw.
//
// A worker starts on its own equal share, which it may have in its cache from an earlier loop. It
// then helps the others, since cores seldom run equally fast.
template <typename Body>
void parallel_for(Index count, int threads, Body body) {
  struct alignas(64) Share {
    std::atomic<Index> next;
    Index end;
  };
  const int workers = int(std::min<Index>(threads, count));
  if (workers <= 1) {
    for (Index i = 0; i < count; ++i) body(0, i);
    return;
  }
  const Index grain = std::max<Index>(1, count / (32 * threads));
  std::vector<Share> shares(workers);
  for (int w = 0; w < workers; ++w)
    shares[w].next = count * w / workers, shares[w].end = count * (w + 1) / workers;
  auto work = [&](int worker) {
    if (worker >= workers) return;
    for (int turn = 0; turn < workers; ++turn) {
      Share& share = shares[(worker + turn) % workers];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const Index first = share.next.fetch_add(grain, std::memory_order_relaxed);
        for (Index i = first; i < std::min(first + grain, share.end); ++i) body(worker, i);
      }
    }
  };
#ifdef SANAIN_GOMP
  // All of torch's threads are asked for, since libgomp would end those that are left out.
  const auto start = [](void* data) { (*static_cast<decltype(work)*>(data))(omp_get_thread_num()); };
  GOMP_parallel(start, &work, threads, 0);
#else
  work(0);
#endif
}

// Rounds a number of elements up to whole cache lines.
constexpr Index whole_lines(Index count) { return round_up(count, 64 / sizeof(real)); }

inline real* scratch_reals(Index count) {
  return static_cast<real*>(scratch(count * sizeof(real)));
}

}  // namespace sanain::SANAIN_VARIANT
