// plane_means: [planes, pixels] to [planes], or the transpose. It is a chain's mean over space.
#include "../api/plane_means.h"

#include "simd/bfloat16.h"
#include "simd/parallel.h"
#include "simd/sums.h"

namespace sanain::SANAIN_VARIANT {

void plane_means(const PlaneMeans& call, int threads) {
  const Index pixels = call.pixels;
  const Map from(call.from, call.halves), to(call.to, call.halves);
  threads = threads_for(call.planes * pixels, threads);
  // An item is the planes whose means fill a vector.
  parallel_for(ceil_div(call.planes, kLanes), threads, [&](int, Index item) {
    const Index first = item * kLanes;
    const int count = int(std::min<Index>(kLanes, call.planes - first));
    Vec means = call.transposed ? from.load(first, count) / real(pixels) : Vec{};
    for (int lane = 0; lane < count; ++lane) {
      const Index start = (first + lane) * pixels;
      if (call.transposed) {
        for_vectors(pixels, [&](Index i, int n) { to.store(start + i, splat(means[lane]), n); });
        continue;
      }
      VectorSums sums;
      sums.add(pixels, [&](Index i, int n) { return Factors{from.load(start + i, n), Vec{}}; });
      means[lane] = real(sums.total().first / pixels);
    }
    if (!call.transposed) to.store(first, means, count);
  });
}

}  // namespace sanain::SANAIN_VARIANT
