#pragma once

#include "common.h"

namespace sanain {

struct PlaneMeans {
  Index planes, pixels;
  bool transposed;  // whether `from` is the means' gradient, and `to` that of the planes
  bool halves;      // both hold bfloat16
  const void* from;
  void* to;
};

SANAIN_KERNEL(void plane_means(const PlaneMeans&, int threads))

}  // namespace sanain
