#include "../api/upsample.h"

#include "program.h"

namespace sanain {
namespace {

void upsample(Array from, Array skip, Array to, std::array<Grid, 3> grids, bool nearest,
              bool transposed, int threads) {
  const Arrays data = Arrays::maps(from);
  const Upsampling call{Index(from.shape(0) * from.shape(1)),
                        spatial(transposed ? to : from),
                        spatial(transposed ? from : to),
                        grids,
                        nearest,
                        transposed,
                        data.halves(),
                        data(from),
                        data(skip),
                        data.fresh(to)};
  nb::gil_scoped_release released;
  SANAIN_PICK(upsample, data.doubles())(call, threads);
}

const Binding binding([](nb::module_& module) {
  define_recordable(module, "upsample", upsample);
});

}  // namespace
}  // namespace sanain
