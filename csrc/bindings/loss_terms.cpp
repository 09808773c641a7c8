#include "../api/loss_terms.h"

#include "binding.h"

namespace sanain {
namespace {

// The targets are addresses to the kernel, so this checks each one.
LossTerms loss_call(const Arrays& data, const Array& logits, const Array& target, Index ignored) {
  if (target.dtype() != nb::dtype<Index>()) throw nb::type_error("target must be int64");
  LossTerms call{Index(logits.shape(0)), Index(logits.shape(1)), volume(spatial(logits)),
                 data(logits), static_cast<const Index*>(target.data()), ignored, 0};
  for (Index i = 0; i < call.batch * call.pixels; ++i) {
    const Index label = call.target[i];
    if (label != ignored && (label < 0 || label >= call.classes))
      throw std::invalid_argument("target must be from 0 to " + std::to_string(call.classes - 1) +
                                  ", got " + std::to_string(label));
    call.counted += label != ignored;
  }
  return call;
}

// Calls body(a function that gives the one number of an array), in the call's type.
template <typename Body>
void with_numbers(const Arrays& data, Body body) {
  if (data.doubles())
    return body([&](const Array& a) -> double& { return *static_cast<double*>(data(a)); });
  body([&](const Array& a) -> float& { return *static_cast<float*>(data(a)); });
}

void terms(Array logits, Array target, Index ignored, double range_weight, double variance_weight,
           Array theta, Array variance, Array loss, Array entropy, int threads) {
  const Arrays data = Arrays::numbers(logits);
  const LossTerms call = loss_call(data, logits, target, ignored);
  with_numbers(data, [&](auto number) {
    using Real = std::remove_reference_t<decltype(number(loss))>;
    // Each product is rounded, as in torch, so that the loss is exactly the sum of its terms.
    const volatile Real reward = Real(range_weight) * number(theta);
    const volatile Real penalty = Real(variance_weight) * number(variance);
    number(entropy) = SANAIN_PICK(cross_entropy, data.doubles())(call, threads);
    number(loss) = number(entropy) - reward + penalty;
  });
}

void terms_backward(Array logits, Array target, Index ignored, double range_weight,
                    double variance_weight, Array loss_grad, Array entropy_grad, Array logits_grad,
                    Array theta_grad, Array variance_grad, int threads) {
  const Arrays data = Arrays::numbers(logits);
  const LossTerms call = loss_call(data, logits, target, ignored);
  with_numbers(data, [&](auto number) {
    const double grad = number(loss_grad);
    SANAIN_PICK(cross_entropy_backward, data.doubles())(call, grad + number(entropy_grad),
                                                        data(logits_grad), threads);
    number(theta_grad) = -range_weight * grad, number(variance_grad) = variance_weight * grad;
  });
}

const Binding binding([](nb::module_& module) {
  define(module, "loss_terms", terms);
  define(module, "loss_terms_backward", terms_backward);
});

}  // namespace
}  // namespace sanain
