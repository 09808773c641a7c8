#pragma once

#include "scale_shift.h"

namespace sanain {

struct LayerNorm {
  ScaleShift input;  // here the scale and shift come after the norm, and there is no residual
  const void* direction;
  double eps;
};

SANAIN_KERNEL(void layer_norm(const LayerNorm&, void* y, int threads))
SANAIN_KERNEL(void layer_norm_backward(const LayerNorm&, const void* y_grad, const ScaleShiftGrads&,
                                       int threads))

}  // namespace sanain
