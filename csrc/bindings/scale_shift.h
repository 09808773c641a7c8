// For the ops whose x is [batch, channels, pixels].
#pragma once

#include "../api/scale_shift.h"
#include "binding.h"

namespace sanain {

inline ScaleShift scale_shift(const Arrays& data, const Array& x, const Array& scale,
                              const Array& shift, const Array& residual) {
  return {Index(x.shape(0)), Index(x.shape(1)), Index(x.shape(2)), data(x),
          data(scale),       data(shift),       data(residual)};
}

inline ScaleShiftGrads scale_shift_grads(const Arrays& data, const Array& x, const Array& scale,
                                         const Array& shift, const Array& residual) {
  return {data.fresh(x), data(scale), data(shift), data.fresh(residual)};
}

}  // namespace sanain
