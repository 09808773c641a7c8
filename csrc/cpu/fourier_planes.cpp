#include "fourier_planes.h"

namespace sanain::SANAIN_VARIANT {
namespace {

// A field's channels at one vector of pixels. Size 0 stands for any size, known at run time.
template <int Size>
using FieldVec = Vec[Size ? Size : 32];

// Evaluates an SO(2) field at equal angles, activates it there and transforms it back. With an
// even number of angles, opposite ones differ only in the sign of the odd frequencies, so they
// are taken in pairs.
template <typename Activator, int Size>
class FourierActivation {
 public:
  FourierActivation(const FieldNorm& call, Activator activate)
      : activate_(activate), to_(static_cast<const real*>(call.to_samples)),
        back_(static_cast<const real*>(call.from_samples)), samples_(int(call.samples)),
        size_(int(call.field_size)) {}

  int size() const { return Size ? Size : size_; }

  SANAIN_INLINE void forward(FieldVec<Size>& y, const FieldVec<Size>& x) const {
    for_angles(y, [&](int s) __attribute__((always_inline)) {
      const Pair value = sample(x, to_ + s * size(), 1);
      spread(y, {activate_(value.here), activate_(value.opposite)}, back_ + s, samples_);
    });
  }

  SANAIN_INLINE void backward(FieldVec<Size>& x_grad, const FieldVec<Size>& x,
                              const FieldVec<Size>& y_grad) const {
    for_angles(x_grad, [&](int s) __attribute__((always_inline)) {
      const Pair value = sample(x, to_ + s * size(), 1), grad = sample(y_grad, back_ + s, samples_);
      spread(x_grad,
             {activate_.grad(value.here, grad.here), activate_.grad(value.opposite, grad.opposite)},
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

  Activator activate_;
  const real *to_, *back_;
  int samples_, size_;
};

// Calls body(activator, field size), where the size is a compile-time constant, or 0 for any.
template <typename Body>
void specialised(const FieldNorm& call, Body body) {
  const auto sized = [&](auto activate) {
    switch (call.field_size) {
      case 3: return body(activate, std::integral_constant<int, 3>{});
      case 5: return body(activate, std::integral_constant<int, 5>{});
      case 7: return body(activate, std::integral_constant<int, 7>{});
      case 9: return body(activate, std::integral_constant<int, 9>{});
      default: return body(activate, std::integral_constant<int, 0>{});
    }
  };
  if (call.activation.function == Function::relu) return sized(Relu{});
  if (call.activation.function == Function::elu) return sized(Elu{});
  body(Called(call.activation), std::integral_constant<int, 0>{});
}

}  // namespace

void fourier_planes(const FieldNorm& call, Map to, Input in, FieldLine field) {
  const Index pixels = volume(call.size);
  specialised(call, [&](auto activate, auto size) {
    const FourierActivation<decltype(activate), size> fourier(call, activate);
    for (Index i = 0; i < pixels; i += kLanes) {
      const int n = int(std::min<Index>(kLanes, pixels - i));
      FieldVec<size> x, y;
      for (int c = 0; c < fourier.size(); ++c)
        x[c] = in.inner(c * pixels + i, n, c ? field.rest() : field);
      fourier.forward(y, x);
      for (int c = 0; c < fourier.size(); ++c) to.store(c * pixels + i, y[c], n);
    }
  });
}

Sums fourier_planes_grad(const FieldNorm& call, Map to, Map grad, Input in, FieldLine field) {
  const Index pixels = volume(call.size);
  Sums sums;
  specialised(call, [&](auto activate, auto size) {
    const FourierActivation<decltype(activate), size> fourier(call, activate);
    for (Index run = 0; run < pixels; run += kRun) {
      Vec plain{}, weighted{};
      for (Index i = run; i < std::min(run + kRun, pixels); i += kLanes) {
        const int n = int(std::min<Index>(kLanes, pixels - i));
        FieldVec<size> x, seed, x_grad;
        for (int c = 0; c < fourier.size(); ++c) {
          x[c] = in.inner(c * pixels + i, n, c ? field.rest() : field);
          seed[c] = grad.load(c * pixels + i, n);
        }
        fourier.backward(x_grad, x, seed);
        plain += x_grad[0];
        for (int c = 0; c < fourier.size(); ++c) {
          weighted += x_grad[c] * in.centred(c * pixels + i, n, c ? field.rest() : field);
          to.store(c * pixels + i, x_grad[c], n);
        }
      }
      sums += {lane_sum(plain), lane_sum(weighted)};
    }
  });
  return sums;
}

}  // namespace sanain::SANAIN_VARIANT
