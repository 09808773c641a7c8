#include "../api/pool.h"

#include "binding.h"

namespace sanain {
namespace {

using SweepTuple = std::tuple<int, bool, Index, Index, Index, Index, Index>;

// Runs forward into `y`, or with `x_grad` backward from the gradient in `y`.
void pool(Array x, std::vector<SweepTuple> sweeps, std::vector<double> taps, Array y, Array x_grad,
          int threads) {
  const Arrays data(x);
  WindowPool call{Index(x.shape(0) * x.shape(1)), {1, 1, 1}, {}, taps, data(x)};
  for (size_t a = 2; a < x.ndim(); ++a) call.size.at(a - 2) = x.shape(a);
  for (const auto& [axis, largest, window, step, padding, dilation, outputs] : sweeps)
    call.sweeps.push_back({axis, largest, window, step, padding, dilation, outputs});
  nb::gil_scoped_release released;
  if (!x_grad.is_valid())
    return SANAIN_PICK(pool, data.doubles())(call, data.fresh(y), threads);
  SANAIN_PICK(pool_backward, data.doubles())(call, data(y), data.fresh(x_grad), threads);
}

const Binding binding([](nb::module_& module) { define(module, "pool", pool); });

}  // namespace
}  // namespace sanain
