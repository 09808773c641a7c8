#include "../api/field_norm_act.h"

#include "program.h"

namespace sanain {
namespace {

// Runs forward into `y`, or with `x_grad` backward from the gradient in `y`.
void field_norm_act(Index field_size, bool shift_all, bool batch_stats, bool summed, double eps,
                    NumberedActivation activation, int pool, Array x, Array residual, Array y,
                    Array x_grad, Array residual_grad, Array x_grad_so_far, Array weight,
                    Array bias, Array mean, Array variance, Array to_samples, Array from_samples,
                    Array weight_grad, Array bias_grad, int threads) {
  const Arrays maps = Arrays::maps(x), data = maps.widened();
  const FieldNorm call{Index(x.shape(0)), Index(x.shape(1)) / field_size, field_size, spatial(x),
                       shift_all, batch_stats, eps, activation_of(activation), Pool(pool),
                       maps.halves(), to_samples.is_valid() ? Index(to_samples.shape(0)) : 0,
                       data(to_samples), data(from_samples), maps(x), data(weight), data(bias),
                       maps(residual), data(mean), data(variance)};
  const FieldNormGrads grads{maps(y), maps.fresh(x_grad), data(weight_grad), data(bias_grad),
                             maps.fresh(residual_grad), maps(x_grad_so_far), summed};
  nb::gil_scoped_release released;
  if (x_grad.is_valid())
    return SANAIN_PICK(field_norm_act_backward, data.doubles())(call, grads, threads);
  SANAIN_PICK(field_norm_act, data.doubles())(call, maps.fresh(y), threads);
}

const Binding binding([](nb::module_& module) {
  define_recordable(module, "field_norm_act", field_norm_act);
});

}  // namespace
}  // namespace sanain
