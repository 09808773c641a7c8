#pragma once

#include "common.h"

namespace sanain {

// The formula is in sanain_fast/reference/affine_warp.py.
struct AffineWarp {
  enum class Padding { zeros, border, reflect };  // in the order of `PADDINGS` there

  Index copies, batch, channels;
  int ndim;
  Extent given, wanted;
  const void* x;
  const void* matrices;  // [copies, batch, ndim, ndim + 1]
  const void* widths;    // [copies, batch, ndim, ndim], or null for linear interpolation
  Index reach;
  Padding padding;
};

SANAIN_KERNEL(void affine_warp(const AffineWarp&, void* out, int threads))
// Either result may be null. `map_parts` is [copies, batch, parts, ndim, 2 · ndim + 1], to be summed
// over its parts. A row holds the gradient to a row of the matrix, and then to one of the widths.
SANAIN_KERNEL(void affine_warp_backward(const AffineWarp&, const void* grad, void* x_grad,
                                        void* map_parts, Index parts, int threads))

}  // namespace sanain
