#include "../api/copy_moments.h"

#include "binding.h"

namespace sanain {
namespace {

CopyMoments moments_call(const Array& outputs, const Array& target) {
  if (target.is_valid() && target.dtype() != nb::dtype<Index>())
    throw nb::type_error("target must be int64");
  return {Index(outputs.shape(0)), Index(outputs.shape(1)), Index(outputs.shape(2)),
          Index(outputs.shape(3)), outputs.data(),
          target.is_valid() ? static_cast<const Index*>(target.data()) : nullptr};
}

void moments(Array outputs, Array target, Array mean, Array variance, Array entropy, int threads) {
  const Arrays data(outputs);
  SANAIN_PICK(copy_moments, data.doubles())(
      moments_call(outputs, target), data(mean), data(variance), data(entropy), threads);
}

void moments_backward(Array outputs, Array target, Array mean_grad, Array variance_grad,
                      Array entropy_grad, Array outputs_grad, int threads) {
  const Arrays data(outputs);
  SANAIN_PICK(copy_moments_backward, data.doubles())(
      moments_call(outputs, target), data(mean_grad), data(variance_grad),
      data(entropy_grad), data(outputs_grad), threads);
}

const Binding binding([](nb::module_& module) {
  define(module, "copy_moments", moments);
  define(module, "copy_moments_backward", moments_backward);
});

}  // namespace
}  // namespace sanain
