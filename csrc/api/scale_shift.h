// The input of a nonlinearity, read as x · scale + shift + residual.
#pragma once

#include "common.h"

namespace sanain {

enum class Function { none, relu, elu, sigmoid, tanh, silu, softplus, squash };

struct ScaleShift {
  Index batch, channels, pixels;
  const void *x, *scale, *shift, *residual;  // all but x may be null
};

struct ScaleShiftGrads {
  void *x, *scale, *shift, *residual;  // `residual` may be null
};

}  // namespace sanain
