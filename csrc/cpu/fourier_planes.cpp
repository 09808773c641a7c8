// An SO(2) field holds a constant, and then the cosine's and the sine's share of each frequency.
// At one vector of pixels it is evaluated at equal angles, activated there and transformed back,
// all in registers.
//
// The four angles θ, π - θ, π + θ and -θ differ only in signs. So each product with the sampling
// matrix serves four samples.
#include "fourier_planes.h"

namespace sanain::SANAIN_VARIANT {
namespace {

// An activator that works on its input times `kUnit`, and gives its value times `kUnit` too.
template <typename Activator>
struct Plain : Activator {
  static constexpr real kUnit = 1;
};

#ifdef __AVX512F__
// The ELU of u = x · log₂e. Then exp(x) is 2ᵘ, for whose two parts AVX-512 has instructions.
struct FastElu {
  static constexpr real kUnit = M_LOG2E;

  SANAIN_INLINE Vec operator()(Vec u) const {
    const Vec r = _mm512_reduce_ps(u, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    const Vec power = _mm512_maskz_scalef_ps(0xffff, splat(kUnit), u - r);
    // (2ʳ - 1) / r for |r| ≤ 1/2, to a relative error of 5e-7.
    Vec series = (r * 0.0013333541f + 0.0096662477f) * r + 0.055505002f;
    series = (series * r + 0.24022351f) * r + 0.69314714f;
    const Vec rest = power - kUnit;
    return _mm512_mask_blend_ps(negative(u), u, series * (power * r) + rest);
  }

  SANAIN_INLINE Vec grad(Vec u, Vec seed) const {
    const Vec r = _mm512_reduce_ps(u, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    // 2ʳ for r from 0 to 1, to a relative error of 1e-7.
    Vec series = (r * 0.001867138f + 0.0090170177f) * r + 0.055799918f;
    series = ((series * r + 0.24016445f) * r + 0.69315131f) * r + 1;
    return _mm512_mask_mul_ps(seed, negative(u), seed, _mm512_maskz_scalef_ps(0xffff, series, u));
  }

  static SANAIN_INLINE __mmask16 negative(Vec u) { return _mm512_cmplt_ps_mask(u, Vec{}); }
};
#else
using FastElu = Plain<Elu>;
#endif

// A field's channels at one vector of pixels. Size 0 stands for any size, known at run time.
template <int Size>
using FieldVec = Vec[Size ? Size : 32];

// The entries of a sampling matrix that belong to one angle.
struct Row {
  const real* entries;
  int step;

  SANAIN_INLINE real operator[](int channel) const { return entries[channel * step]; }
};

// One value for each kind of channel, or for each of the four angles that go together.
struct Four {
  Vec at[4];
};

// The kinds of channel. The constant counts as an even cosine.
enum Kind { kEvenCosine, kOddCosine, kEvenSine, kOddSine };

constexpr int kind_of(int channel) {
  return (channel + 1) / 2 % 2 + (channel > 0 && channel % 2 == 0 ? kEvenSine : kEvenCosine);
}

// From the kinds' sums to the values at θ, π + θ, -θ and π - θ. It is its own transpose.
SANAIN_INLINE Four butterfly(const Four& v) {
  const Vec a = v.at[0] + v.at[1], b = v.at[0] - v.at[1];
  const Vec c = v.at[2] + v.at[3], d = v.at[2] - v.at[3];
  return {a + c, b + d, a - c, b - d};
}

template <typename Activator, int Size>
class FourierActivation {
 public:
  static constexpr real kUnit = Activator::kUnit;

  FourierActivation(const FieldNorm& call, Activator activate)
      : activate_(activate), to_(static_cast<const real*>(call.to_samples)),
        back_(static_cast<const real*>(call.from_samples)), samples_(int(call.samples)),
        size_(int(call.field_size)) {}

  int size() const { return Size ? Size : size_; }

  // Both x and y are in the activator's unit.
  SANAIN_INLINE void forward(FieldVec<Size>& y, const FieldVec<Size>& x) const {
    const Vec constant = x[0] * to_[0];
    for_angles(y, [&](auto angles, int s) __attribute__((always_inline)) {
      Four v = sample(angles, x, constant, to(s));
      SANAIN_UNROLL for (int k = 0; k < angles.count; ++k) v.at[k] = activate_(v.at[k]);
      spread(angles, y, v, back(s));
    });
  }

  // Only x is in the activator's unit.
  SANAIN_INLINE void backward(FieldVec<Size>& x_grad, const FieldVec<Size>& x,
                              const FieldVec<Size>& y_grad) const {
    const Vec constant = x[0] * to_[0], constant_grad = y_grad[0] * back_[0];
    for_angles(x_grad, [&](auto angles, int s) __attribute__((always_inline)) {
      const Four v = sample(angles, x, constant, to(s));
      Four grad = sample(angles, y_grad, constant_grad, back(s));
      SANAIN_UNROLL for (int k = 0; k < angles.count; ++k)
        grad.at[k] = activate_.grad(v.at[k], grad.at[k]);
      spread(angles, x_grad, grad, to(s));
    });
  }

 private:
  // Four angles as above.
  struct Oblique {
    static constexpr int count = 4;
    static constexpr bool has(int) { return true; }
  };

  // An angle on an axis and its opposite: 0, where the sines vanish, or π/2, where the odd cosines
  // and the even sines do.
  template <int Odd>
  struct OnAxis {
    static constexpr int count = 2, odd = Odd;
    static constexpr bool has(int kind) { return kind == kEvenCosine || kind == Odd; }
  };

  Row to(int s) const { return {to_ + s * size(), 1}; }
  Row back(int s) const { return {back_ + s, samples_}; }

  // An odd number of angles has no opposite ones. `spread` leaves those out.
  template <typename Body>
  SANAIN_INLINE void for_angles(FieldVec<Size>& result, Body body) const {
    for (int c = 0; c < size(); ++c) result[c] = -Vec{};  // adding to -0 costs nothing
    body(OnAxis<kOddCosine>{}, 0);
    if (samples_ % 4 == 0) body(OnAxis<kOddSine>{}, samples_ / 4);
    const int last = samples_ % 2 ? samples_ / 2 : (samples_ - 1) / 4;
    for (int s = 1; s <= last; ++s) body(Oblique{}, s);
  }

  template <typename Angles>
  SANAIN_INLINE Four sample(Angles, const FieldVec<Size>& field, Vec constant, Row row) const {
    Four sums{constant, -Vec{}, -Vec{}, -Vec{}};
    for_channels([&](int c, int kind) __attribute__((always_inline)) {
      if (Angles::has(kind)) sums.at[kind] += row[c] * field[c];
    });
    if constexpr (Angles::count == 4) return butterfly(sums);
    else return {sums.at[0] + sums.at[Angles::odd], sums.at[0] - sums.at[Angles::odd]};
  }

  template <typename Angles>
  SANAIN_INLINE void spread(Angles, FieldVec<Size>& field, Four v, Row row) const {
    if (__builtin_expect(samples_ % 2, 0)) {
      asm("");  // keeps this a branch
      v.at[1] = v.at[3] = Vec{};
    }
    Four sums;
    if constexpr (Angles::count == 4) sums = butterfly(v);
    else sums.at[0] = v.at[0] + v.at[1], sums.at[Angles::odd] = v.at[0] - v.at[1];
    field[0] += row[0] * sums.at[0];
    for_channels([&](int c, int kind) __attribute__((always_inline)) {
      if (Angles::has(kind)) field[c] += row[c] * sums.at[kind];
    });
  }

  // Calls body(channel, its kind) for all but the constant. The kinds repeat after four channels.
  template <typename Body>
  SANAIN_INLINE void for_channels(Body body) const {
    for (int c = 1; c < size(); c += 4) {
      body(c, kOddCosine), body(c + 1, kOddSine);
      if (c + 2 < size()) body(c + 2, kEvenCosine), body(c + 3, kEvenSine);
    }
  }

  Activator activate_;
  const real *to_, *back_;
  int samples_, size_;
};

// Calls body(the call's `FourierActivation`, its size as a constant or 0).
template <typename Body>
void specialised(const FieldNorm& call, Body body) {
  const auto with = [&](auto activate, auto size) {
    body(FourierActivation<decltype(activate), size>(call, activate), size);
  };
  const auto sized = [&](auto activate) {
    switch (call.field_size) {
      case 3: return with(activate, std::integral_constant<int, 3>{});
      case 5: return with(activate, std::integral_constant<int, 5>{});
      case 7: return with(activate, std::integral_constant<int, 7>{});
      case 9: return with(activate, std::integral_constant<int, 9>{});
      default: return with(activate, std::integral_constant<int, 0>{});
    }
  };
  if (call.activation.function == Function::elu) return sized(FastElu{});
  if (call.activation.function == Function::relu) return sized(Plain<Relu>{});
  with(Plain<Called>{Called(call.activation)}, std::integral_constant<int, 0>{});
}

// The planes of an item, in an array of any type.
class Planes {
 public:
  Planes(Map map, Index pixels) : map_(map), pixels_(pixels) {}

  // Calls body(channel, its values) at one vector of pixels.
  template <typename Body>
  SANAIN_INLINE void read(int size, Index i, int n, Body body) const {
    across<0>(size, i, n, [&](int c, auto* at, int n) __attribute__((always_inline)) {
      body(c, load_first(at, n));
    });
  }

  SANAIN_INLINE void write(int size, Index i, int n, const Vec* values) const {
    across<1>(size, i, n, [&](int c, auto* at, int n) __attribute__((always_inline)) {
      store_first(at, values[c], n);
    });
  }

 private:
  template <int Writes, typename Body>
  SANAIN_INLINE void across(int size, Index i, int n, Body body) const {
    map_.with_pointer([&](auto* data) __attribute__((always_inline)) {
      with_count(n, [&](int n) __attribute__((always_inline)) {
        auto* at = data + i;
        for (int c = 0; c < size; ++c, at += pixels_) {
          body(c, at, n);
          __builtin_prefetch(at + 64, Writes);  // the hardware cannot follow so many short rows
        }
      });
    });
  }

  Map map_;
  Index pixels_;
};

// The activation's input at one vector of pixels, times `unit`.
SANAIN_INLINE void read_input(Vec* x, int size, const Input& in, const FieldLine& a, real unit,
                              Index pixels, Index i, int n) {
  const real scale = a.scale * unit;
  Planes(in.x, pixels).read(size, i, n, [&](int c, Vec v) __attribute__((always_inline)) {
    x[c] = c ? v * scale : (v - a.mean) * scale + a.shift * unit;
  });
  if (in.residual)
    Planes(in.residual, pixels).read(size, i, n, [&](int c, Vec v) __attribute__((always_inline)) {
      x[c] += v * unit;
    });
}

}  // namespace

void fourier_planes(const FieldNorm& call, Map to, Input in, FieldLine field) {
  const Index pixels = volume(call.size);
  specialised(call, [=](const auto fourier, auto size) {
    for (Index i = 0; i < pixels; i += kLanes) {
      const int n = int(std::min<Index>(kLanes, pixels - i));
      FieldVec<size> x, y;
      read_input(x, fourier.size(), in, field, fourier.kUnit, pixels, i, n);
      fourier.forward(y, x);
      for (int c = 0; c < fourier.size(); ++c) y[c] *= 1 / fourier.kUnit;
      Planes(to, pixels).write(fourier.size(), i, n, y);
    }
  });
}

Sums fourier_planes_grad(const FieldNorm& call, Map to, Map grad, Input in, FieldLine field) {
  const Index pixels = volume(call.size);
  Sums sums;
  specialised(call, [=, &sums](const auto fourier, auto size) {
    for (Index run = 0; run < pixels; run += kRun) {
      Vec plain{}, weighted{};
      for (Index i = run; i < std::min(run + kRun, pixels); i += kLanes) {
        const int n = int(std::min<Index>(kLanes, pixels - i));
        FieldVec<size> x, seed, x_grad;
        read_input(x, fourier.size(), in, field, fourier.kUnit, pixels, i, n);
        Planes(grad, pixels).read(fourier.size(), i, n, [&](int c, Vec v) { seed[c] = v; });
        fourier.backward(x_grad, x, seed);
        plain += x_grad[0];
        Planes(in.x, pixels).read(fourier.size(), i, n, [&](int c, Vec v) {
          weighted += x_grad[c] * (c ? v : v - field.mean);
        });
        Planes(to, pixels).write(fourier.size(), i, n, x_grad);
      }
      sums += {lane_sum(plain), lane_sum(weighted)};
    }
  });
  return sums;
}

}  // namespace sanain::SANAIN_VARIANT
