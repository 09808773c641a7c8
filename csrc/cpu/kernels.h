// The entry points of one variant, in the order of the `Kernels` table.
#pragma once

#include "../api.h"

namespace sanain::SANAIN_VARIANT {

void steerable_conv(const ConvPass&, int threads);
void field_norm_act(const FieldNorm&, void* y, int threads);
void field_norm_act_backward(const FieldNorm&, const FieldNormGrads&, int threads);
void warp_copies(const Warp&, void* copies, int threads);
void warp_copies_backward(const Warp&, const void* grad, void* x_grad, void* scale_grad,
                          int threads);
void copy_moments(const CopyMoments&, void* mean, void* variance, void* entropy, int threads);
void copy_moments_backward(const CopyMoments&, const void* mean_grad, const void* variance_grad,
                           const void* entropy_grad, void* outputs_grad, int threads);

}  // namespace sanain::SANAIN_VARIANT
