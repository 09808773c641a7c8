// The functions of `Function`, with their slopes, on vectors. NaN stays NaN.
#pragma once

#include <cmath>

#include "../../api/common.h"
#include "vec.h"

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

// exp(x) - less for x from -80 to 0, in float32. With 1 for `less`, it is precise near 0.
SANAIN_INLINE Vec float_exp(Vec x, real less) {
  typedef std::uint32_t Bits __attribute__((vector_size(kVectorBytes)));
  // x = n·log 2 + r. Adding the constant rounds n and leaves n + 127 in the lowest bits.
  constexpr real kRound = 0x1.8p23 + 127;
  const Vec shifted = x * real(M_LOG2E) + kRound;
  const Vec r = x - (shifted - kRound) * real(M_LN2), power = Vec(Bits(shifted) << 23);
  Vec series = r * real(1. / 720) + real(1. / 120);
  series = (series * r + real(1. / 24)) * r + real(1. / 6);
  series = (series * r + real(1. / 2)) * r + real(1);
  return series * (power * r) + (power - less);
}

// exp(x) - 1 for x ≤ 0. Lanes above 0 give nonsense.
SANAIN_INLINE Vec expm1_negative(Vec x) {
  if constexpr (sizeof(real) == 4) return float_exp(x > real(-80) ? x : splat(-80), 1);
  for (int i = 0; i < kLanes; ++i) x[i] = std::expm1(x[i]);
  return x;
}

// exp(x) for x ≤ 0. In float32 it is 0 below 1e-26, so that it leads to no slow denormal numbers.
SANAIN_INLINE Vec exp_negative(Vec x) {
  if constexpr (sizeof(real) == 4) return x < real(-60) ? Vec{} : float_exp(x, 0);
  for (int i = 0; i < kLanes; ++i) x[i] = std::exp(x[i]);
  return x;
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

// The normal distribution function and its density. In float32 the tail is formula 7.1.26 of
// Abramowitz and Stegun's handbook, which is within 1e-7.
SANAIN_INLINE Curve normal(Vec x) {
  constexpr real kPeak = M_2_SQRTPI * M_SQRT1_2 / 2;
  if constexpr (sizeof(real) == 8) {
    Curve at{};
    for (int i = 0; i < kLanes; ++i) {
      at.value[i] = std::erfc(-x[i] * M_SQRT1_2) / 2;
      at.slope[i] = kPeak * std::exp(-x[i] * x[i] / 2);
    }
    return at;
  }
  const Vec bell = expm1_negative(x * x * real(-0.5)) + real(1);
  const Vec t = real(1) / ((x < real(0) ? -x : x) * real(0.3275911 * M_SQRT1_2) + real(1));
  Vec series = (t * real(1.061405429 / 2) - real(1.453152027 / 2)) * t + real(1.421413741 / 2);
  series = (series * t - real(0.284496736 / 2)) * t + real(0.254829592 / 2);
  const Vec tail = series * t * bell;
  return {x < real(0) ? tail : real(1) - tail, bell * kPeak};
}

// Calls body(curve), where curve(x, leak) is the function's `Curve` at x.
template <typename Body>
SANAIN_INLINE void with_curve(Function function, Body body) {
  switch (function) {
    case Function::none: break;
    case Function::relu:
      return body([](Vec x, real) {
        return Curve{x < real(0) ? Vec{} : x, x <= real(0) ? Vec{} : splat(1)};
      });
    case Function::elu:
      return body([](Vec x, real) {
        const Vec below = expm1_negative(x);
        return Curve{x < real(0) ? below : x, x < real(0) ? below + real(1) : splat(1)};
      });
    case Function::sigmoid: return body([](Vec x, real) { return sigmoid(x); });
    case Function::tanh:
      return body([](Vec x, real) {
        const Vec m = decay(x + x), t = m / (m + real(2));
        return Curve{x < real(0) ? t : -t, real(1) - t * t};
      });
    case Function::silu:
      return body([](Vec x, real) {
        const Curve s = sigmoid(x);
        return Curve{x * s.value, s.value + x * s.slope};
      });
    case Function::softplus:
      return body([](Vec x, real) {
        return Curve{(x > real(0) ? x : Vec{}) + log1p_unit(decay(x) + real(1)), sigmoid(x).value};
      });
    case Function::squash:
      return body([](Vec x, real) {
        const Vec inverse = real(1) / (x + real(1));
        return Curve{x * inverse, inverse * inverse};
      });
    case Function::gelu:
      return body([](Vec x, real) {
        const Curve s = normal(x);
        return Curve{x * s.value, s.value + x * s.slope};
      });
    case Function::leaky_relu:
      return body([](Vec x, real leak) {
        const Vec slope = x > real(0) ? splat(1) : splat(leak);
        return Curve{x * slope, slope};
      });
  }
  return body([](Vec x, real) { return Curve{x, splat(1)}; });
}

// Replaces each value by the function's. With `Slopes`, it multiplies `factors` by the slopes.
template <bool Slopes>
__attribute__((noinline)) void apply(Activation activation, Vec* values, Vec* factors,
                                     Index count) {
  if (activation.function == Function::none) return;
  with_curve(activation.function, [=, leak = real(activation.leak)](auto curve) {
    for (Index i = 0; i < count; ++i) {
      const Curve at = curve(values[i], leak);
      values[i] = at.value;
      if constexpr (Slopes) factors[i] *= at.slope;
    }
  });
}

}  // namespace sanain::SANAIN_VARIANT
