#include "../api/dropout.h"

#include "binding.h"

namespace sanain {
namespace {

void dropout(Array x, Array y, std::array<std::uint32_t, 2> key, std::uint32_t threshold,
             double gain, int threads) {
  const Arrays maps = Arrays::maps(x);
  const Dropout call{Index(x.size()), key, threshold, gain, maps.halves(), maps(x), maps.fresh(y)};
  nb::gil_scoped_release released;
  SANAIN_PICK(dropout, maps.doubles())(call, threads);
}

const Binding binding([](nb::module_& module) { define(module, "dropout", dropout); });

}  // namespace
}  // namespace sanain
