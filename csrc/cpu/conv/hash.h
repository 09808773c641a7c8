// A hash that is as fast as memory, to notice changed weights however they were changed.
#pragma once

#include "../simd/bfloat16.h"
#include "../simd/parallel.h"

namespace sanain::SANAIN_VARIANT {

// Each step is invertible, so a change of one element always shows.
inline std::uint64_t hash(const real* values, Index count, int threads) {
  constexpr Index kRun = 1 << 15;
  const auto mix = [](std::uint64_t state, std::uint64_t value) {
    state = (state ^ value) * 0x9e3779b97f4a7c15;
    return state ^ state >> 29;
  };
  std::vector<std::uint64_t> runs(ceil_div(count, kRun));
  parallel_for(runs.size(), threads, [&](int, Index run) {
    const real* from = values + run * kRun;
    const Index length = std::min(kRun, count - run * kRun);
    Bits states[4] = {};
    for (Index i = 0; i < length; i += 4 * kLanes)
      SANAIN_UNROLL for (int u = 0; u < 4; ++u) {
        const int lanes = int(std::clamp<Index>(length - i - u * kLanes, 0, kLanes));
        const Bits mixed =
            (states[u] ^ Bits(load_first(from + i + u * kLanes, lanes))) * 0x9e3779b1;
        states[u] = mixed ^ mixed >> 15;
      }
    for (const Bits& state : states)
      for (int lane = 0; lane < kLanes; ++lane) runs[run] = mix(runs[run], state[lane]);
  });
  std::uint64_t total = count;
  for (std::uint64_t run : runs) total = mix(total, run);
  return total;
}

}  // namespace sanain::SANAIN_VARIANT
