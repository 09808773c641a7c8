#include "../api/copy_scales.h"

#include "binding.h"

namespace sanain {
namespace {

CopyScales scales_call(const Arrays& data, const Array& scale, const Array& eps,
                       const Array& raw_theta, const std::vector<int>& stretched) {
  return {Index(scale.shape(1)), Index(scale.shape(2)), Index(eps.shape(0)), Index(eps.shape(1)),
          stretched, data(eps), data(raw_theta)};
}

// Without x, every sample is sound.
void scales(Array x, Array eps, Array raw_theta, std::vector<int> stretched, Array scale,
            Array theta, Array sound, int threads) {
  const Arrays data(scale);
  const CopyScales call = scales_call(data, scale, eps, raw_theta, stretched);
  const Index length = x.is_valid() && call.batch ? Index(x.size()) / call.batch : 0;
  SANAIN_PICK(find_sound, data.doubles())(data(x), call.batch, length, data(sound), threads);
  SANAIN_PICK(copy_scales, data.doubles())(call, data(sound), data(scale), data(theta));
}

void scales_backward(Array eps, Array raw_theta, std::vector<int> stretched, Array sound,
                     Array scale_grad, Array theta_grad, Array eps_grad, Array raw_theta_grad) {
  const Arrays data(scale_grad);
  SANAIN_PICK(copy_scales_backward, data.doubles())(
      scales_call(data, scale_grad, eps, raw_theta, stretched), data(sound), data(scale_grad),
      data(theta_grad), data(eps_grad), data(raw_theta_grad));
}

const Binding binding([](nb::module_& module) {
  define(module, "copy_scales", scales);
  define(module, "copy_scales_backward", scales_backward);
});

}  // namespace
}  // namespace sanain
