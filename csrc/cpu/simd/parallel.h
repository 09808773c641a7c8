// Threads and their scratch memory. Which thread takes an item depends on timing, so an item's
// result must not depend on the thread.
#pragma once

#include <atomic>

#include "../../api/loop.h"
#include "vec.h"

namespace sanain::SANAIN_VARIANT {

// Calls body(worker, i) for each i in [0, count), in any order. Each thread that takes part has its
// own `worker`, below both `count` and `threads`, and the caller's floating-point modes.
//
// The caller may end up running every item, as it does inside another loop, so no item may wait for
// another. If the body throws, some items are left out, and the caller gets the first exception.
template <typename Body>
void parallel_for(Index count, int threads, Body body) {
  const RunItems run = [](void* data, int worker, Index first, Index end) {
    for (Index i = first; i < end; ++i) (*static_cast<Body*>(data))(worker, i);
  };
  run_loop(count, threads, run, &body);
}

// Returns the threads for one light pass over so many numbers. A short one would not repay waking.
constexpr int threads_for(Index numbers, int threads) { return numbers < 16384 ? 1 : threads; }

// Rounds a number of elements up to whole cache lines.
constexpr Index whole_lines(Index count) { return round_up(count, 64 / sizeof(real)); }

inline real* scratch_reals(Index count) {
  return static_cast<real*>(scratch(count * sizeof(real)));
}

}  // namespace sanain::SANAIN_VARIANT
