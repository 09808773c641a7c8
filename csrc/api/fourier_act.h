#pragma once

#include "scale_shift.h"

namespace sanain {

struct FourierAct {
  ScaleShift input;
  Index size_in, samples, size_out;
  Activation activation;
  const void* to_samples;    // [samples, size_in]
  const void* from_samples;  // [size_out, samples]
};

SANAIN_KERNEL(void fourier_act(const FourierAct&, void* y, int threads))
SANAIN_KERNEL(void fourier_act_backward(const FourierAct&, const void* y_grad,
                                        const ScaleShiftGrads&, int threads))

}  // namespace sanain
