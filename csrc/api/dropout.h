#pragma once

#include "common.h"

namespace sanain {

// The mask is defined in sanain_fast/reference/dropout.py.
struct Dropout {
  Index count;
  std::array<std::uint32_t, 2> key;
  std::uint32_t threshold;  // an element is kept if its random number is at least this
  double gain;              // for those that are kept
  bool halves;              // both arrays hold bfloat16
  const void* x;
  void* y;
};

SANAIN_KERNEL(void dropout(const Dropout&, int threads))

}  // namespace sanain
