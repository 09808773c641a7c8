// Shares out a loop's items among threads. Nothing here allocates memory.
//
// A worker starts at the front of its own equal share, which it may have in its cache from an
// earlier loop. Cores seldom run equally fast, so it then takes from the back of the others'.
// Each bite is a part of what is left, so that the workers end within one item of each other.
#include "threads.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <exception>

#include "api/loop.h"
#include "thread_pool.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

// Clang's `#pragma omp` would start threads of its own, so this calls libgomp as GCC's pragma does.
#ifdef SANAIN_GOMP
#include <pthread.h>

extern "C" void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);
extern "C" int omp_get_thread_num();
#endif

namespace sanain {
namespace {

// How a thread rounds, and whether it takes denormal numbers for 0.
#if defined(__x86_64__) && defined(_WIN32)
// MinGW's `exp` uses the x87, on which a new thread starts with another precision than the first.
// Its <cfenv> does not restore the vector unit's modes.
struct FloatModes {
  unsigned vector;
  std::uint16_t x87;
};
FloatModes float_modes() {
  FloatModes modes{_mm_getcsr(), 0};
  asm volatile("fnstcw %0" : "=m"(modes.x87));
  return modes;
}
void set_float_modes(FloatModes modes) {
  _mm_setcsr(modes.vector);
  asm volatile("fldcw %0" : : "m"(modes.x87));
}
#elif defined(__x86_64__)
using FloatModes = unsigned;  // <cfenv> would also save the x87's state, which is slow
FloatModes float_modes() { return _mm_getcsr(); }
void set_float_modes(FloatModes modes) { _mm_setcsr(modes); }
#else
using FloatModes = std::fenv_t;
FloatModes float_modes() {
  FloatModes modes;
  std::fegetenv(&modes);
  return modes;
}
void set_float_modes(const FloatModes& modes) { std::fesetenv(&modes); }
#endif

struct Range {
  std::uint32_t first, end;
};

class alignas(kApart) Share {
 public:
  void fill(Range range) { left_.store(packed(range), std::memory_order_relaxed); }

  // Returns an empty range once nothing is left.
  Range bite(bool from_front) {
    std::uint64_t seen = left_.load(std::memory_order_relaxed);
    while (true) {
      const std::uint32_t first = std::uint32_t(seen), end = seen >> 32;
      if (first == end) return {};
      const std::uint32_t size = std::max<std::uint32_t>(1, (end - first) / 16);
      const std::uint32_t cut = from_front ? first + size : end - size;
      const Range front{first, cut}, back{cut, end};
      if (left_.compare_exchange_weak(seen, packed(from_front ? back : front),
                                      std::memory_order_relaxed))
        return from_front ? front : back;
    }
  }

 private:
  static std::uint64_t packed(Range range) { return std::uint64_t(range.end) << 32 | range.first; }

  std::atomic<std::uint64_t> left_;
};

thread_local bool inside_loop = false;

class Loop {
 public:
  Loop(Index count, int workers, RunItems run, void* body)
      : count_(count), unit_((count >> 31) + 1), workers_(workers),
        share_count_(std::min(workers, kMostShares)), run_(run), body_(body) {
    const Index units = (count + unit_ - 1) / unit_;
    for (int s = 0; s < share_count_; ++s)
      shares_[s].fill({std::uint32_t(units * s / share_count_),
                       std::uint32_t(units * (s + 1) / share_count_)});
  }

  // Returns once no item is left to start, and says whether this worker ran any.
  bool work(int worker) noexcept {
    if (worker >= workers_) return false;
    const FloatModes before = float_modes();
    set_float_modes(modes_);
    inside_loop = true;
    bool worked = false;
    try {
      for (int turn = 0; turn < share_count_; ++turn) {
        Share& share = shares_[(worker + turn) % share_count_];
        for (Range bite; bite = share.bite(turn == 0), bite.first < bite.end; worked = true)
          run_(body_, worker, bite.first * unit_, std::min(bite.end * unit_, count_));
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    inside_loop = false;
    set_float_modes(before);
    return worked;
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr int kMostShares = 128;  // any further workers start on another's

  const Index count_;
  const Index unit_;  // the items that a Range counts as one, so that 32 bits are enough
  const int workers_, share_count_;
  const RunItems run_;
  void* const body_;
  const FloatModes modes_ = float_modes();
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
  Share shares_[kMostShares];
};

std::atomic<bool> own_wanted{false};

#ifdef SANAIN_GOMP
// A forked child has none of its parent's threads, and libgomp would wait for them for ever.
std::atomic<bool> gomp_started{false}, gomp_lost{false};
[[maybe_unused]] const int on_fork =
    pthread_atfork(nullptr, nullptr, [] { gomp_lost = gomp_started.load(); });

// All of torch's threads are asked for, since libgomp would end those that are left out.
void run_on_gomp(Loop& loop, int threads) {
  if (!gomp_started) gomp_started = true;
  const auto work = [](void* data) { static_cast<Loop*>(data)->work(omp_get_thread_num()); };
  GOMP_parallel(work, &loop, threads, 0);
}
#else
constexpr bool gomp_lost = true;
void run_on_gomp(Loop&, int) {}
#endif

// Not inlined, so that a loop on one thread has no use for its large frame.
__attribute__((noinline)) void share_out(Index count, int threads, RunItems run, void* body) {
  const int workers = int(std::min<Index>(threads, count));
  Loop loop(count, workers, run, body);
  const auto work = [](void* data, int worker) { return static_cast<Loop*>(data)->work(worker); };
  if (uses_own_threads()) thread_pool::run(workers, work, &loop);
  else run_on_gomp(loop, threads);
  loop.rethrow();
}

}  // namespace

bool uses_own_threads() { return own_wanted || gomp_lost; }

void use_own_threads(bool own) { own_wanted = own; }

void run_loop(Index count, int threads, RunItems run, void* body) {
  if (threads <= 1 || count <= 1 || inside_loop) run(body, 0, 0, count);
  else share_out(count, threads, run, body);
}

}  // namespace sanain
