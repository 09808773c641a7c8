// Threads and their scratch memory. Work is split by worker number alone, so a result depends on
// the number of threads but never on their timing.
#pragma once

#include "simd.h"

namespace sanain::SANAIN_VARIANT {

// Calls body(worker, begin, end) for equal shares of [0, count). The body must not throw.
template <typename Body>
void parallel_ranges(Index count, int threads, Body body) {
  const int workers = int(std::min<Index>(threads, count));
#pragma omp parallel for schedule(static, 1) num_threads(threads) if (workers > 1)
  for (int worker = 0; worker < workers; ++worker)
    body(worker, count * worker / workers, count * (worker + 1) / workers);
}

// Calls body(worker, i) for each i in [0, count).
template <typename Body>
void parallel_for(Index count, int threads, Body body) {
  parallel_ranges(count, threads, [&](int worker, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) body(worker, i);
  });
}

// Rounds a number of elements up to whole cache lines.
constexpr Index whole_lines(Index count) { return round_up(count, 64 / sizeof(real)); }

inline real* scratch_reals(Index count) {
  return static_cast<real*>(scratch(count * sizeof(real)));
}

}  // namespace sanain::SANAIN_VARIANT
