#include "../api/fourier_act.h"

#include "scale_shift.h"

namespace sanain {
namespace {

// Runs forward into `y`, or with `x_grad` backward from the gradient in `y`.
void fourier_act(Array x, Array scale, Array shift, Array residual, Array to_samples,
                 Array from_samples, NumberedActivation activation, Array y, Array x_grad,
                 Array scale_grad, Array shift_grad, Array residual_grad, int threads) {
  const Arrays data(x);
  const FourierAct call{scale_shift(data, x, scale, shift, residual), Index(to_samples.shape(1)),
                        Index(to_samples.shape(0)), Index(from_samples.shape(0)),
                        activation_of(activation), data(to_samples), data(from_samples)};
  const auto grads = scale_shift_grads(data, x_grad, scale_grad, shift_grad, residual_grad);
  nb::gil_scoped_release released;
  if (x_grad.is_valid())
    return SANAIN_PICK(fourier_act_backward, data.doubles())(call, data(y), grads, threads);
  SANAIN_PICK(fourier_act, data.doubles())(call, data.fresh(y), threads);
}

const Binding binding([](nb::module_& module) { define(module, "fourier_act", fourier_act); });

}  // namespace
}  // namespace sanain
