// Fetches maps into the L2 cache ahead of their use, a little at a time.
//
// A tile touches every channel, which is too many streams for the hardware to follow. And a piece's
// input would be read in one burst, with no arithmetic to hide the wait.
#pragma once

#include "../simd/matmul.h"

namespace sanain::SANAIN_VARIANT {

// `length` elements of each of so many slices and channels. The steps are in elements too.
struct Region {
  Index start, length;
  Index channels, channel_step;
  Index slices = 1, slice_step = 0;
};

class Prefetcher {
 public:
  Prefetcher() = default;

  // Fetches the region of a map, and of `other` unless that is null, in the course of `calls`.
  Prefetcher(const void* map, const void* other, bool halves, const Region& region, Index calls)
      : bytes_(kTile * (halves ? 2 : sizeof(real))), tiles_(ceil_div(region.length, kTile)),
        slices_(region.slices), slice_step_(region.slice_step * bytes_ / kTile),
        channel_step_(region.channel_step * bytes_ / kTile),
        left_(map || other ? tiles_ * slices_ * region.channels : 0), each_(ceil_div(left_, calls)),
        channel_(std::uintptr_t(map ? map : other) + region.start * bytes_ / kTile), at_(channel_),
        other_(map && other ? std::uintptr_t(other) - std::uintptr_t(map) : 0) {}

  SANAIN_INLINE void operator()() {
    if (left_ > 0) fetch_some();
  }

 private:
  __attribute__((noinline)) void fetch_some() {
    Index count = std::min(each_, left_);
    for (left_ -= count; count > 0; --count) {
      fetch(at_);
      if (other_) fetch(at_ + other_);
      at_ += bytes_;
      if (++tile_ < tiles_) continue;
      if (++slice_ == slices_) slice_ = 0, channel_ += channel_step_;
      tile_ = 0, at_ = channel_ + slice_ * slice_step_;
    }
  }

  SANAIN_INLINE void fetch(std::uintptr_t at) const {
    constexpr int kBytes = kTile * sizeof(real);
    SANAIN_UNROLL for (int line = 0; line < kBytes; line += 64)
      if (2 * line < kBytes || bytes_ == kBytes)
        __builtin_prefetch(reinterpret_cast<const void*>(at + line), 0, 2);
  }

  Index bytes_ = 0;  // of a tile
  Index tiles_ = 0, slices_ = 0, slice_step_ = 0, channel_step_ = 0;
  Index left_ = 0, each_ = 0;            // tiles: in all, and for a call
  std::uintptr_t channel_ = 0, at_ = 0;  // the region in the current channel, and its next tile
  std::uintptr_t other_ = 0;             // from one map to the other
  Index tile_ = 0, slice_ = 0;
};

}  // namespace sanain::SANAIN_VARIANT
