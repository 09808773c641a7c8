// Activations on vectors: by themselves, and after a norm.
//
// An activator gives the function's value at x, and `grad` takes a gradient back through it. The
// kernels are compiled with ReLU and ELU inlined. All other functions share one more copy of each
// kernel, which calls them, so a new function costs almost no time to build.
#pragma once

#include "../../api/field_norm_act.h"
#include "functions.h"

namespace sanain::SANAIN_VARIANT {

struct Identity {
  SANAIN_INLINE Vec operator()(Vec x) const { return x; }
  SANAIN_INLINE Vec grad(Vec, Vec seed) const { return seed; }
};

struct Relu {
  SANAIN_INLINE Vec operator()(Vec x) const { return x < real(0) ? Vec{} : x; }
  SANAIN_INLINE Vec grad(Vec x, Vec seed) const { return x <= real(0) ? Vec{} : seed; }
};

struct Elu {
  SANAIN_INLINE Vec operator()(Vec x) const { return x < real(0) ? expm1_negative(x) : x; }
  SANAIN_INLINE Vec grad(Vec x, Vec seed) const {
    return x < real(0) ? seed * expm1_negative(x) + seed : seed;
  }
};

class Called {
 public:
  explicit Called(Activation activation) : leak_(real(activation.leak)) {
    with_curve(activation.function, [this](auto curve) {
      static constexpr auto kCurve = curve;
      value_ = [](Vec x, real leak) { return kCurve(x, leak).value; };
      grad_ = [](Vec x, Vec seed, real leak) { return seed * kCurve(x, leak).slope; };
    });
  }

  SANAIN_INLINE Vec operator()(Vec x) const { return value_(x, leak_); }
  SANAIN_INLINE Vec grad(Vec x, Vec seed) const { return grad_(x, seed, leak_); }

 private:
  Vec (*value_)(Vec, real);
  Vec (*grad_)(Vec, Vec, real);
  real leak_;
};

// Calls body(activator).
template <typename Body>
SANAIN_INLINE void with_activator(Activation activation, Body body) {
  switch (activation.function) {
    case Function::none: return body(Identity{});
    case Function::relu: return body(Relu{});
    case Function::elu: return body(Elu{});
    default: return body(Called(activation));
  }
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
    with_activator(activation_, [&](auto activate) __attribute__((always_inline)) {
      body([=](Vec v) { return activate(line(v)); });
    });
  }

 private:
  std::vector<FieldLine> lines_;
  Activation activation_;
};

}  // namespace sanain::SANAIN_VARIANT
