#include "../api/plane_means.h"

#include "program.h"

namespace sanain {
namespace {

void plane_means(Array from, Array to, bool transposed, int threads) {
  const Arrays data = Arrays::maps(from);
  const PlaneMeans call{Index(from.shape(0) * from.shape(1)),
                        volume(spatial(transposed ? to : from)),
                        transposed,
                        data.halves(),
                        data(from),
                        data(to)};
  nb::gil_scoped_release released;
  SANAIN_PICK(plane_means, data.doubles())(call, threads);
}

const Binding binding([](nb::module_& module) {
  define_recordable(module, "plane_means", plane_means);
});

}  // namespace
}  // namespace sanain
