#pragma once

#include "common.h"

namespace sanain {

struct FieldNorm {
  Index batch, fields, field_size;
  Extent size;
  bool shift_all;    // the mean and bias belong to every channel of a field, not only the first
  bool batch_stats;  // forward writes `mean` and `variance`, and backward differentiates them
  double eps;
  Activation activation;
  Pool pool;
  bool halves;  // x, the residual, y and their gradients hold bfloat16
  Index samples;
  const void* to_samples;    // [samples, field_size], or null to activate channel by channel
  const void* from_samples;  // [field_size, samples]
  const void *x, *weight, *bias, *residual;
  void *mean, *variance;  // null to leave the input unnormalised

  Fieldwise fieldwise() const { return {weight, bias, mean, variance, eps, activation}; }
};

// The gradient of x may lie over that of y if there is no pool. It may lie over x itself unless
// the activation is sampled or the pool is a maximum, and `residual` is null.
struct FieldNormGrads {
  const void* y;
  void *x, *weight, *bias, *residual;  // all but x may be null
  const void* x_so_far;                // null, or a map to add to the gradient of x
  bool summed;  // the gradients of the weight and the bias are given, by a convolution's `NormSums`
};

// Without y, it only takes the statistics.
SANAIN_KERNEL(void field_norm_act(const FieldNorm&, void* y, int threads))
SANAIN_KERNEL(void field_norm_act_backward(const FieldNorm&, const FieldNormGrads&, int threads))

}  // namespace sanain
