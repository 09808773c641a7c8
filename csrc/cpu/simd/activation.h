// ReLU and ELU on vectors, by themselves and as the Fourier nonlinearity. NaN stays NaN.
#pragma once

#include <cmath>

#include "../../api/field_norm_act.h"
#include "vec.h"

namespace sanain::SANAIN_VARIANT {

// exp(x) - 1 for x ≤ 0, precise near 0. Lanes above 0 give nonsense.
SANAIN_INLINE Vec expm1_negative(Vec x) {
  if constexpr (sizeof(real) == 8) {
    for (int i = 0; i < kLanes; ++i) x[i] = std::expm1(x[i]);
    return x;
  } else {
    typedef std::uint32_t Bits __attribute__((vector_size(kVectorBytes)));
    // x = n·log 2 + r. Adding the constant rounds n and leaves n + 127 in the lowest bits.
    constexpr real kRound = 0x1.8p23 + 127;
    x = x > real(-80) ? x : splat(-80);
    const Vec shifted = x * real(M_LOG2E) + kRound;
    const Vec r = x - (shifted - kRound) * real(M_LN2), power = Vec(Bits(shifted) << 23);
    Vec series = r * real(1. / 720) + real(1. / 120);
    series = (series * r + real(1. / 24)) * r + real(1. / 6);
    series = (series * r + real(1. / 2)) * r + real(1);
    return series * (power * r) + (power - real(1));
  }
}

template <Activation A>
SANAIN_INLINE Vec activate(Vec x) {
  if constexpr (A == Activation::relu) return x < real(0) ? Vec{} : x;
  if constexpr (A == Activation::elu) return x < real(0) ? expm1_negative(x) : x;
  return x;
}

template <Activation A>
SANAIN_INLINE Vec activate_grad(Vec x, Vec grad) {
  if constexpr (A == Activation::relu) return x <= real(0) ? Vec{} : grad;
  if constexpr (A == Activation::elu) return x < real(0) ? grad * expm1_negative(x) + grad : grad;
  return grad;
}

inline double inverse_spread(const Fieldwise& given, Index field) {
  const real* const variance = static_cast<const real*>(given.variance);
  return variance ? 1 / std::sqrt(variance[field] + given.eps) : 1;
}

// What a `Fieldwise` does to one field before its activation.
struct FieldLine {
  real mean, scale, shift;

  static FieldLine of(const Fieldwise& given, Index field) {
    const auto entry = [=](const void* values, real otherwise) {
      return values ? static_cast<const real*>(values)[field] : otherwise;
    };
    return {entry(given.mean, 0), real(entry(given.weight, 1) * inverse_spread(given, field)),
            entry(given.bias, 0)};
  }

  FieldLine rest() const { return {0, scale, 0}; }  // for channels that take no mean or bias
  SANAIN_INLINE Vec operator()(Vec v) const { return (v - mean) * scale + shift; }
};

// A `Fieldwise`, with each field's numbers worked out.
class FieldFunctions {
 public:
  FieldFunctions(const Fieldwise& given, Index fields) : activation_(given.activation) {
    for (Index f = 0; f < fields && !given.idle(); ++f) lines_.push_back(FieldLine::of(given, f));
  }

  const FieldLine* line(Index field) const { return lines_.empty() ? nullptr : &lines_[field]; }
  Activation activation() const { return activation_; }

  // Calls body(function), where function(v) applies one field's to a vector.
  template <typename Body>
  SANAIN_INLINE void with(Index field, Body body) const {
    if (lines_.empty()) return body([](Vec v) { return v; });
    const FieldLine line = lines_[field];
    switch (activation_) {
      case Activation::none: return body(line);
      case Activation::relu:
        return body([=](Vec v) { return activate<Activation::relu>(line(v)); });
      case Activation::elu: return body([=](Vec v) { return activate<Activation::elu>(line(v)); });
    }
  }

 private:
  std::vector<FieldLine> lines_;
  Activation activation_;
};

// A field's channels at one vector of pixels. Size 0 stands for any size, known at run time.
template <int Size>
using FieldVec = Vec[Size ? Size : 32];

// Evaluates an SO(2) field at equal angles, activates it there and transforms it back. With an
// even number of angles, opposite ones differ only in the sign of the odd frequencies, so they
// are taken in pairs.
template <Activation A, int Size>
class FourierActivation {
 public:
  explicit FourierActivation(const FieldNorm& call)
      : to_(static_cast<const real*>(call.to_samples)),
        back_(static_cast<const real*>(call.from_samples)), samples_(int(call.samples)),
        size_(int(call.field_size)) {}

  int size() const { return Size ? Size : size_; }

  SANAIN_INLINE void forward(FieldVec<Size>& y, const FieldVec<Size>& x) const {
    for_angles(y, [&](int s) __attribute__((always_inline)) {
      const Pair value = sample(x, to_ + s * size(), 1);
      spread(y, {activate<A>(value.here), activate<A>(value.opposite)}, back_ + s, samples_);
    });
  }

  SANAIN_INLINE void backward(FieldVec<Size>& x_grad, const FieldVec<Size>& x,
                              const FieldVec<Size>& y_grad) const {
    for_angles(x_grad, [&](int s) __attribute__((always_inline)) {
      const Pair value = sample(x, to_ + s * size(), 1), grad = sample(y_grad, back_ + s, samples_);
      spread(x_grad,
             {activate_grad<A>(value.here, grad.here),
              activate_grad<A>(value.opposite, grad.opposite)},
             to_ + s * size(), 1);
    });
  }

 private:
  struct Pair {
    Vec here, opposite;
  };

  static constexpr bool odd_frequency(int channel) { return (channel + 1) / 2 % 2; }

  template <typename Body>
  SANAIN_INLINE void for_angles(FieldVec<Size>& result, Body body) const {
    for (int c = 0; c < size(); ++c) result[c] = Vec{};
    for (int s = 0; s < (samples_ % 2 ? samples_ : samples_ / 2); ++s) body(s);
  }

  SANAIN_INLINE Pair sample(const FieldVec<Size>& field, const real* row, int step) const {
    Vec even = row[0] * field[0], odd = row[step] * field[1];
    for (int c = 2; c < size(); ++c) (odd_frequency(c) ? odd : even) += row[c * step] * field[c];
    return {even + odd, even - odd};
  }

  SANAIN_INLINE void spread(FieldVec<Size>& field, Pair value, const real* row, int step) const {
    if (samples_ % 2) value.opposite = Vec{};
    const Vec even = value.here + value.opposite, odd = value.here - value.opposite;
    for (int c = 0; c < size(); ++c) field[c] += row[c * step] * (odd_frequency(c) ? odd : even);
  }

  const real *to_, *back_;
  int samples_, size_;
};

}  // namespace sanain::SANAIN_VARIANT
