// The input of a nonlinearity, read as x · scale + shift + residual.
#pragma once

#include "common.h"

namespace sanain {

struct ScaleShift {
  Index batch, channels, pixels;
  const void *x, *scale, *shift, *residual;  // all but x may be null
};

struct ScaleShiftGrads {
  void *x, *scale, *shift, *residual;  // `residual` may be null
};

}  // namespace sanain
