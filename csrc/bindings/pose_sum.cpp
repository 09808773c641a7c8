#include "../api/pose_sum.h"

#include "binding.h"

namespace sanain {
namespace {

// Runs forward into `logits`, or with `evidence_grad` backward from the gradient in `logits`.
void pose_sum(Array evidence, Array raw_prior, double sharpness, Array logits, Array evidence_grad,
              Array raw_prior_grad, int threads) {
  const Arrays data(evidence);
  const PoseSum call{Index(evidence.shape(0)), Index(evidence.shape(1)), Index(evidence.shape(2)),
                     data(evidence), data(raw_prior), sharpness};
  if (!evidence_grad.is_valid())
    return SANAIN_PICK(pose_sum, data.doubles())(call, data(logits), threads);
  SANAIN_PICK(pose_sum_backward, data.doubles())(call, data(logits), data(evidence_grad),
                                                 data(raw_prior_grad), threads);
}

const Binding binding([](nb::module_& module) { define(module, "pose_sum", pose_sum); });

}  // namespace
}  // namespace sanain
