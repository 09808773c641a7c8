#pragma once

#include "common.h"

namespace sanain {

struct PoseSum {
  Index batch, classes, poses;
  const void* evidence;   // [batch, classes, poses]
  const void* raw_prior;  // [poses]
  double sharpness;
};

SANAIN_KERNEL(void pose_sum(const PoseSum&, void* logits, int threads))
SANAIN_KERNEL(void pose_sum_backward(const PoseSum&, const void* logits_grad, void* evidence_grad,
                                     void* raw_prior_grad, int threads))

}  // namespace sanain
