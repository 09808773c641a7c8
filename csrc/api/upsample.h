#pragma once

#include "common.h"

namespace sanain {

// Along an axis, position p of the result reads x at (step · p + start) / unit.
using Grid = std::array<Index, 3>;  // step, start, unit

struct Upsampling {
  Index planes;
  Extent given, wanted;
  std::array<Grid, 3> grids;
  bool nearest;
  bool transposed;  // whether `from` is the result's gradient, and `to` that of x
  bool halves;      // all three maps hold bfloat16
  const void *from, *skip;
  void* to;
};

SANAIN_KERNEL(void upsample(const Upsampling&, int threads))

}  // namespace sanain
