// A convolution that is laid out and packed once, and then run on many maps of one shape.
#pragma once

#include <functional>

#include "../api/steerable_conv.h"

namespace sanain::SANAIN_VARIANT {

// These take the place of the pass's own. A summand is added before the epilogue's activation, and
// cannot go with a pool.
struct ConvMaps {
  const void *input, *summand;
  void* output;
};

using PreparedConv = std::function<void(const ConvMaps&)>;

// The pass must keep its matrices, which `threads` pack. If `threads_each` is 1, several threads
// may call the result at once.
PreparedConv prepare_conv(const ConvPass& pass, int threads_each, int threads);

}  // namespace sanain::SANAIN_VARIANT
