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
    constexpr int kStates = 8;
    Bits states[kStates] = {};
    const auto add = [](Bits& state, Vec next) {
      state = (state ^ Bits(next)) * 0x9e3779b1;
      state ^= state >> 15;
    };
    Index done = 0;
    for (; done + kStates * kLanes <= length; done += kStates * kLanes)
      SANAIN_UNROLL for (int u = 0; u < kStates; ++u) add(states[u], load(from + done + u * kLanes));
    for_vectors(length - done,
                [&](Index i, int n) { add(states[0], load_first(from + done + i, n)); });
    Bits all{};
    SANAIN_UNROLL for (int u = 0; u < kStates; ++u) add(all, Vec(states[u]));
    for (int lane = 0; lane < kLanes; ++lane) runs[run] = mix(runs[run], all[lane]);
  });
  std::uint64_t total = count;
  for (std::uint64_t run : runs) total = mix(total, run);
  return total;
}

}  // namespace sanain::SANAIN_VARIANT
