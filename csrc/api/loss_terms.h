#pragma once

#include "common.h"

namespace sanain {

struct LossTerms {
  Index batch, classes, pixels;
  const void* logits;      // [batch, classes, pixels]
  const Index* target;     // [batch, pixels]
  Index ignored, counted;  // the value that is left out, and how many targets are not
};

// The mean over the targets that count.
SANAIN_KERNEL(double cross_entropy(const LossTerms&, int threads))
SANAIN_KERNEL(void cross_entropy_backward(const LossTerms&, double grad, void* logits_grad,
                                          int threads))

}  // namespace sanain
