#pragma once

#include "common.h"

namespace sanain {

// The moments are [batch], [batch, ndim] and [batch, ndim, ndim]. The backward pass reads their
// gradients from the same three arrays, and writes the weights' gradient to `weights`.
struct SpatialMoments {
  Index batch;
  int ndim;
  Extent size;
  void *weights, *mass, *first, *second;
};

SANAIN_KERNEL(void spatial_moments(const SpatialMoments&, int threads))
SANAIN_KERNEL(void spatial_moments_backward(const SpatialMoments&, int threads))

}  // namespace sanain
