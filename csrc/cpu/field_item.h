// An item of field_norm_act: one field of one sample, [field_size, pixels].
#pragma once

#include "simd/activation.h"
#include "simd/bfloat16.h"
#include "simd/sums.h"

namespace sanain::SANAIN_VARIANT {

// Sums run in `real` over at most this many elements, which fit the L1 cache, and then in double.
constexpr Index kRun = 2048;

// One item's view of x and the residual.
struct Input {
  Map x, residual;

  SANAIN_INLINE Vec centred(Index i, int n, const FieldLine& a) const {
    return x.load(i, n) - a.mean;
  }
  SANAIN_INLINE Vec inner(Index i, int n, const FieldLine& a) const {
    const Vec v = centred(i, n, a) * a.scale + a.shift;
    return residual ? v + residual.load(i, n) : v;
  }
};

}  // namespace sanain::SANAIN_VARIANT
