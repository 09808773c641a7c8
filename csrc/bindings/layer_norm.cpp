#include "../api/layer_norm.h"

#include "scale_shift.h"

namespace sanain {
namespace {

// Runs forward into `y`, or with `x_grad` backward from the gradient in `y`.
void layer_norm(Array x, Array direction, Array weight, Array bias, double eps, Array y,
                Array x_grad, Array weight_grad, Array bias_grad, int threads) {
  const Arrays data(x);
  const LayerNorm call{scale_shift(data, x, weight, bias, {}), data(direction), eps};
  const ScaleShiftGrads grads = scale_shift_grads(data, x_grad, weight_grad, bias_grad, {});
  nb::gil_scoped_release released;
  if (x_grad.is_valid())
    return SANAIN_PICK(layer_norm_backward, data.doubles())(call, data(y), grads, threads);
  SANAIN_PICK(layer_norm, data.doubles())(call, data.fresh(y), threads);
}

const Binding binding([](nb::module_& module) { define(module, "layer_norm", layer_norm); });

}  // namespace
}  // namespace sanain
