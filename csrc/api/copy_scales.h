#pragma once

#include "common.h"

namespace sanain {

struct CopyScales {
  Index batch, axes;
  Index rows, columns;         // of `eps`. One column serves every sample.
  std::vector<int> stretched;  // for each copy, a bit for each axis that it stretches
  const void *eps, *raw_theta;
};

// Writes 1 for each of a batch's samples whose sum is finite, and 0 for the others.
SANAIN_KERNEL(void find_sound(const void* x, Index batch, Index length, void* sound, int threads))
SANAIN_KERNEL(void copy_scales(const CopyScales&, const void* sound, void* scale, void* theta))
SANAIN_KERNEL(void copy_scales_backward(const CopyScales&, const void* sound,
                                        const void* scale_grad, const void* theta_grad,
                                        void* eps_grad, void* raw_theta_grad))

}  // namespace sanain
