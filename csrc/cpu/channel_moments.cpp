// channel_moments: x [batch, channels, pixels] to a mean and a variance for each channel. A worker
// takes whole channels. It centres each short run while that is in its cache, and merges the runs
// in double precision, so x is read from memory once and a large mean costs no accuracy.
#include "../api/channel_moments.h"

#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr Index kRun = 2048;

// Sums term(vector, lanes in use) over rows of equal length, which lie `step` apart.
template <typename Term>
SANAIN_INLINE double sum(const real* x, Index rows, Index step, Index length, Term term) {
  Vec even{}, odd{};
  for (Index r = 0; r < rows; ++r, x += step)
    for_vectors(length, [&](Index i, int n) {
      even += term(load_first(x + i, n), n);
      std::swap(even, odd);
    });
  return lane_sum(even + odd);
}

}  // namespace

void channel_moments(const void* x, Index batch, Index channels, Index pixels, void* moments,
                     int threads) {
  const Index together = std::max<Index>(1, kRun / round_up(pixels, kLanes));  // samples in a run
  const Index step = channels * pixels;
  parallel_for(channels, threads, [&](int, Index c) {
    double count = 0, mean = 0, squares = 0;
    for (Index b = 0; b < batch; b += together)
      for (Index start = 0; start < pixels; start += kRun) {
        const Index rows = std::min(together, batch - b), length = std::min(kRun, pixels - start);
        const real* run = static_cast<const real*>(x) + b * step + c * pixels + start;
        const double added = double(rows * length);
        const real centre = sum(run, rows, step, length, [](Vec v, int) { return v; }) / added;
        squares += sum(run, rows, step, length, [&](Vec v, int n) {
          v -= centre;
          return n == kLanes ? v * v : first_lanes(n) ? v * v : Vec{};
        });
        const double gap = centre - mean, share = added / (count + added);
        squares += gap * gap * count * share;
        mean += gap * share;
        count += added;
      }
    static_cast<real*>(moments)[c] = real(mean);
    static_cast<real*>(moments)[channels + c] = real(squares / count);
  });
}

}  // namespace sanain::SANAIN_VARIANT
