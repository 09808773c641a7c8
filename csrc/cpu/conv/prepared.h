// A convolution that is laid out and packed once, and then run on many maps of one shape.
#pragma once

#include <functional>

#include "../../api/steerable_conv.h"

namespace sanain::SANAIN_VARIANT {

// The maps of one run, in place of those in the ConvCall. A residual is added before the
// epilogue's activation, and cannot be combined with pooling.
struct ConvMaps {
  const void *input, *residual;
  void* output;
};

using PreparedConv = std::function<void(const ConvMaps&)>;

// `call.kept` must not be null. The matrices are packed now, on `threads`, and each run uses
// `threads_each`. If that is 1, several threads may run the result at once.
PreparedConv prepare_conv(const ConvCall& call, int threads_each, int threads);

}  // namespace sanain::SANAIN_VARIANT
