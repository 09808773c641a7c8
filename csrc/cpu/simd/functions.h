// The functions of `Function`, with their slopes, on runs of vectors. NaN stays NaN.
#pragma once

#include "../../api/scale_shift.h"
#include "activation.h"

namespace sanain::SANAIN_VARIANT {

SANAIN_INLINE Vec square_root(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = std::sqrt(x[i]);
  return x;
#endif
}

// exp(-|x|) - 1.
SANAIN_INLINE Vec decay(Vec x) { return x == x ? expm1_negative(x < real(0) ? x : -x) : x; }

// log(1 + e) for e from 0 to 1, as the series of 2·atanh(e / (2 + e)).
SANAIN_INLINE Vec log1p_unit(Vec e) {
  if constexpr (sizeof(real) == 8) {
    for (int i = 0; i < kLanes; ++i) e[i] = std::log1p(e[i]);
    return e;
  }
  const Vec s = e / (e + real(2));
  Vec series{};
  SANAIN_UNROLL for (int k = 13; k > 0; k -= 2) series = series * (s * s) + real(2) / k;
  return series * s;
}

struct Curve {
  Vec value, slope;
};

// The slope is taken from the smaller of σ(x) and σ(-x), which keeps its precision.
SANAIN_INLINE Curve sigmoid(Vec x) {
  const Vec e = decay(x) + real(1), larger = real(1) / (e + real(1)), smaller = e * larger;
  return {x < real(0) ? smaller : larger, smaller * larger};
}

// Replaces each value by the function's. With `Slopes`, it multiplies `factors` by the slopes.
template <bool Slopes>
void apply(Function function, Vec* values, Vec* factors, Index count) {
  const auto run = [&](auto curve) {
    for (Index i = 0; i < count; ++i) {
      const Curve at = curve(values[i]);
      values[i] = at.value;
      if constexpr (Slopes) factors[i] *= at.slope;
    }
  };
  switch (function) {
    case Function::none: return;
    case Function::relu:
      return run([](Vec x) {
        return Curve{x < real(0) ? Vec{} : x, x <= real(0) ? Vec{} : splat(1)};
      });
    case Function::elu:
      return run([](Vec x) {
        const Vec below = expm1_negative(x);
        return Curve{x < real(0) ? below : x, x < real(0) ? below + real(1) : splat(1)};
      });
    case Function::sigmoid: return run([](Vec x) { return sigmoid(x); });
    case Function::tanh:
      return run([](Vec x) {
        const Vec m = decay(x + x), t = m / (m + real(2));
        return Curve{x < real(0) ? t : -t, real(1) - t * t};
      });
    case Function::silu:
      return run([](Vec x) {
        const Curve s = sigmoid(x);
        return Curve{x * s.value, s.value + x * s.slope};
      });
    case Function::softplus:
      return run([](Vec x) {
        return Curve{(x > real(0) ? x : Vec{}) + log1p_unit(decay(x) + real(1)), sigmoid(x).value};
      });
    case Function::squash:
      return run([](Vec x) {
        const Vec inverse = real(1) / (x + real(1));
        return Curve{x * inverse, inverse * inverse};
      });
  }
}

}  // namespace sanain::SANAIN_VARIANT
