#include "../api/spatial_moments.h"

#include "binding.h"

namespace sanain {
namespace {

// `weights` is [batch, 1, *spatial].
template <bool kBackward>
void run(Array weights, Array mass, Array first, Array second, int threads) {
  const Arrays data(weights);
  const SpatialMoments call{Index(weights.shape(0)),
                            int(weights.ndim()) - 2,
                            spatial(weights),
                            kBackward ? data.fresh(weights) : data(weights),
                            data(mass),
                            data(first),
                            data(second)};
  nb::gil_scoped_release released;
  if (kBackward)
    SANAIN_PICK(spatial_moments_backward, data.doubles())(call, threads);
  else
    SANAIN_PICK(spatial_moments, data.doubles())(call, threads);
}

const Binding binding([](nb::module_& module) {
  define(module, "spatial_moments", run<false>);
  define(module, "spatial_moments_backward", run<true>);
});

}  // namespace
}  // namespace sanain
