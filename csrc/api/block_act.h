#pragma once

#include "scale_shift.h"

namespace sanain {

// As in sanain_fast/reference/block_act.py, which explains them.
enum class Kind { each, gate, norm, length, max };

struct Block {
  Kind kind;
  std::int32_t source, size;
  Function function;
  std::int32_t gate;
};

struct BlockAct {
  ScaleShift input;
  Index block_count, outputs, gate_count;
  const Block* blocks;
  const double* leaks;         // one a block, or null if none is a leaky ReLU
  const void *offset, *gates;  // or null
};

struct BlockActGrads {
  const void* y;
  ScaleShiftGrads input;
  void *offset, *gates;  // `gates` may be null
};

SANAIN_KERNEL(void block_act(const BlockAct&, void* y, int threads))
SANAIN_KERNEL(void block_act_backward(const BlockAct&, const BlockActGrads&, int threads))

}  // namespace sanain
