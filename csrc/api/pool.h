#pragma once

#include "common.h"

namespace sanain {

// A maximum or a filter along one axis, as in sanain_fast/ops/pool.py.
struct Sweep {
  int axis;
  bool largest;
  Index window, step, padding, dilation, outputs;
};

struct WindowPool {
  Index planes;
  Extent size;  // unlike elsewhere, an image is [height, width, 1]
  std::vector<Sweep> sweeps;
  std::vector<double> taps;
  const void* x;
};

SANAIN_KERNEL(void pool(const WindowPool&, void* y, int threads))
SANAIN_KERNEL(void pool_backward(const WindowPool&, const void* y_grad, void* x_grad, int threads))

}  // namespace sanain
