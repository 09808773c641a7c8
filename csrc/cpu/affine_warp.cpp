// affine_warp: x [batch, channels, *given] to [copies, batch, channels, *wanted]. A vector's lanes
// are consecutive output pixels, and each tap of their filters is one gather a channel.
//
// A worker takes a run of one copy's pixels. For the gradient to x it takes a few whole channels
// of one sample instead, so that every sum has a fixed order.
#include "../api/affine_warp.h"

#include <cmath>
#include <limits>

#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

using Padding = AffineWarp::Padding;

constexpr real kFarthest = 1 << 22;  // `FARTHEST` in the reference
constexpr real kBelowOne = 1 - std::numeric_limits<real>::epsilon() / 2;
constexpr Index kRun = 512;          // pixels that a worker takes at a time
constexpr int kChannels = 4;         // that share the work on a tap's weight

SANAIN_INLINE Lanes to_lanes(Vec v) { return __builtin_convertvector(v, Lanes); }
SANAIN_INLINE Vec where(Lanes mask, Vec v) { return mask ? v : Vec{}; }

// These two keep a NaN.
SANAIN_INLINE Vec at_least(Vec v, real least) { return v < least ? splat(least) : v; }
SANAIN_INLINE Vec at_most(Vec v, real most) { return v > most ? splat(most) : v; }

// For values that fit a lane. NaN gives 0.
SANAIN_INLINE Vec floored(Vec v) {
  v = where(v == v, v);
  const Vec cut = __builtin_convertvector(to_lanes(v), Vec);
  return cut > v ? cut - 1 : cut;
}

SANAIN_INLINE bool any(Lanes mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(mask));
#else
  Lane found = 0;
  for (int i = 0; i < kLanes; ++i) found |= mask[i];
  return found;
#endif
}

// Every index must be valid. Lanes outside the mask give 0.
SANAIN_INLINE Vec gather(const real* from, Lanes index, Lanes mask) {
#if defined(__AVX512F__)
  const __mmask16 wanted = _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
  return _mm512_mask_i32gather_ps(Vec{}, wanted, __m512i(index), from, sizeof(real));
#elif defined(__AVX2__)
  return _mm256_mask_i32gather_ps(Vec{}, from, __m256i(index), __m256(mask), sizeof(real));
#else
  Vec v{};
  SANAIN_UNROLL for (int i = 0; i < kLanes; ++i) v[i] = from[index[i]];
  return where(mask, v);
#endif
}

// Each output pixel's offset from the centre along each axis, up to a whole number of vectors.
template <int N>
struct Pixels {
  Index count, step;
  real* offsets;

  explicit Pixels(const Extent& size)
      : count(volume(size)), step(whole_lines(count)), offsets(scratch_reals(N * step)) {
    for (Index axis = N - 1, inner = 1; axis >= 0; inner *= size[3 - N + axis--]) {
      const Index side = size[3 - N + axis];
      real* const line = offsets + axis * step;
      for (Index i = 0; i < side; ++i) std::fill_n(line + i * inner, inner, real(2 * i + 1 - side) / 2);
      for (Index at = side * inner; at < count; at += side * inner)
        std::copy_n(line, side * inner, line + at);
      std::fill(line + count, line + step, real(0));
    }
  }

  Vec along(int axis, Index first) const { return load(offsets + axis * step + first); }
};

// One tap of a vector's filters.
template <int N>
struct Tap {
  Lanes index;
  Lanes reads;    // whether it is within both the filter and, if that has zeros around it, x
  Vec z[N];       // its offset from the place, in the filter's widths
  Vec tent[N];    // 0 outside the filter
  Lanes within;   // the filter
  Vec weight;

  // The weight's derivative in z[axis].
  SANAIN_INLINE Vec slope(int axis) const {
    Vec product = z[axis] > 0 ? splat(-1) : splat(1);
    SANAIN_UNROLL for (int other = 0; other < N; ++other)
      if (other != axis) product *= tent[other];
    return where(within, product);
  }
};

// One copy of one sample. Without `kWide` the widths are the identity.
template <int N, bool kWide>
class Map {
 public:
  real inverse[N][N] = {};  // of the widths

  Map(const AffineWarp& call, Index copy) : padding_(call.padding) {
    const real* const matrix = static_cast<const real*>(call.matrices) + copy * N * (N + 1);
    const real* const s = kWide ? static_cast<const real*>(call.widths) + copy * N * N : nullptr;
    for (int i = 0; i < N; ++i) {
      std::copy_n(matrix + i * (N + 1), N + 1, matrix_[i]);
      side_[i] = real(call.given[3 - N + i]);
      matrix_[i][N] += (side_[i] - 1) / 2;
      real radius = inverse[i][i] = 1;
      if (kWide) radius = std::abs(s[i * N]) + std::abs(s[i * N + 1]);
      if (kWide && N == 3) radius += std::abs(s[i * N + 2]);
      radius_[i] = radius > 1 ? std::min(radius, real(call.reach)) : 1;
      taps_[i] = int(std::ceil(2 * radius_[i]));
    }
    if (kWide) invert(s);
  }

  // Calls visit(tap) for the taps of the vector that starts at this pixel.
  template <typename Visit>
  SANAIN_INLINE void for_taps(const Pixels<N>& pixels, Index first, Visit visit) const {
    Axis axes[N];
    SANAIN_UNROLL for (int i = 0; i < N; ++i) {
      Vec place = splat(matrix_[i][N]);
      SANAIN_UNROLL for (int j = 0; j < N; ++j) place += matrix_[i][j] * pixels.along(j, first);
      place = at_most(at_least(place, -kFarthest), kFarthest);
      // Just below 0, the difference could round to 1 and lose the second tap's slope.
      const Vec whole = floored(place), fraction = at_most(place - whole, kBelowOne);
      const Vec start = kWide ? floored(fraction - radius_[i]) + 1 : Vec{};
      axes[i] = {whole + start, start - fraction};
    }
    Tap<N> tap{};
    tap.reads = ~Lanes{};
    descend<0>(axes, tap, visit);
  }

 private:
  struct Axis {
    Vec pixel, offset;  // of the first tap: where it lies, and how far from the place
  };

  real matrix_[N][N + 1], side_[N], radius_[N];
  int taps_[N];
  Padding padding_;

  void invert(const real* s) {
    const auto at = [=](int i, int j) { return double(s[i % N * N + j % N]); };
    double adjugate[N][N], determinant = 0;
    for (int i = 0; i < N; ++i)
      for (int j = 0; j < N; ++j)
        adjugate[j][i] = N == 2 ? (i == j ? 1 : -1) * at(i + 1, j + 1)
                                : at(i + 1, j + 1) * at(i + 2, j + 2) - at(i + 1, j + 2) * at(i + 2, j + 1);
    for (int j = 0; j < N; ++j) determinant += at(0, j) * adjugate[j][0];
    for (int i = 0; i < N; ++i)
      for (int j = 0; j < N; ++j) inverse[i][j] = real(adjugate[i][j] / determinant);
  }

  // Loops over the taps along this axis and the later ones. `outer` holds the earlier axes' part.
  template <int kAxis, typename Visit>
  SANAIN_INLINE void descend(const Axis* axes, const Tap<N>& outer, Visit& visit) const {
    const real side = side_[kAxis];
    for (int k = 0; k < (kWide ? taps_[kAxis] : 2); ++k) {
      Tap<N> tap = outer;
      const Vec offset = axes[kAxis].offset + real(k);
      SANAIN_UNROLL for (int i = 0; i < N; ++i) {
        if (kWide) tap.z[i] += inverse[i][kAxis] * offset;
        if (!kWide && i == kAxis) tap.z[i] = offset, tap.tent[i] = k ? 1 - offset : 1 + offset;
      }
      if (kWide && kAxis == N - 1 && !weigh(tap)) continue;

      Vec pixel = axes[kAxis].pixel + real(k);
      if (padding_ == Padding::zeros) tap.reads &= (pixel >= 0) & (pixel < side);
      if (padding_ == Padding::reflect) {
        pixel -= 2 * side * floored((pixel + real(0.5)) / (2 * side));
        pixel = pixel < side ? pixel : 2 * side - 1 - pixel;
      }
      tap.index = tap.index * Lane(side) + to_lanes(at_most(at_least(pixel, 0), side - 1));

      if constexpr (kAxis < N - 1) {
        descend<kAxis + 1>(axes, tap, visit);
      } else {
        if (!kWide) tap.within = ~Lanes{};
        tap.weight = tap.tent[0];
        SANAIN_UNROLL for (int i = 1; i < N; ++i) tap.weight *= tap.tent[i];
        visit(tap);
      }
    }
  }

  // Fills in a wide filter's tents, and says whether any lane is within it.
  static SANAIN_INLINE bool weigh(Tap<N>& tap) {
    tap.within = ~Lanes{};
    SANAIN_UNROLL for (int i = 0; i < N; ++i) {
      const Vec z = tap.z[i];
      const Lanes inside = ~((z <= -1) | (z > 1));
      tap.tent[i] = where(inside, z > 0 ? 1 - z : 1 + z);
      tap.within &= inside;
    }
    tap.reads &= tap.within;
    return any(tap.within);
  }
};

#define SANAIN_VISIT __attribute__((always_inline))

template <int N, bool kWide>
struct Kernel {
  const AffineWarp& call;
  const Pixels<N> pixels{call.wanted};
  const Index plane = volume(call.given);

  const real* sample(Index copy) const {
    return static_cast<const real*>(call.x) + copy % call.batch * call.channels * plane;
  }

  int lanes_from(Index first) const { return int(std::min<Index>(kLanes, pixels.count - first)); }

  template <int kCount>
  void resample(Index copy, Index channel, Index from, Index to, real* out) const {
    const Map<N, kWide> map(call, copy);
    const real* const x = sample(copy) + channel * plane;
    out += (copy * call.channels + channel) * pixels.count;
    for (Index first = from; first < to; first += kLanes) {
      Vec sums[kCount] = {}, total{};
      map.for_taps(pixels, first, [&](const Tap<N>& tap) SANAIN_VISIT {
        total += tap.weight;
        SANAIN_UNROLL for (int c = 0; c < kCount; ++c)
          sums[c] += tap.weight * gather(x + c * plane, tap.index, tap.reads);
      });
      for (int c = 0; c < kCount; ++c)
        store_first(out + c * pixels.count + first, kWide ? sums[c] / total : sums[c], lanes_from(first));
    }
  }

  void forward(real* out, int threads) const {
    const Index runs = ceil_div(pixels.count, kRun);
    parallel_for(call.copies * call.batch * runs, threads, [&](int, Index item) {
      const Index copy = item / runs, from = item % runs * kRun;
      const Index to = std::min(from + kRun, pixels.count);
      Index c = 0;
      for (; c + 3 <= call.channels; c += 3) resample<3>(copy, c, from, to, out);
      for (; c < call.channels; ++c) resample<1>(copy, c, from, to, out);
    });
  }

  void scatter(Index copy, Index channel, int count, const real* grad, real* x_grad) const {
    const Map<N, kWide> map(call, copy);
    grad += (copy * call.channels + channel) * pixels.count;
    for (Index first = 0; first < pixels.count; first += kLanes) {
      const int lanes = lanes_from(first);
      Vec total = splat(kWide ? 0 : 1);
      if (kWide) map.for_taps(pixels, first, [&](const Tap<N>& tap) SANAIN_VISIT { total += tap.weight; });
      map.for_taps(pixels, first, [&](const Tap<N>& tap) SANAIN_VISIT {
        const Vec weight = kWide ? tap.weight / total : tap.weight;
        for (int c = 0; c < count; ++c) {
          const Vec share = where(tap.reads, weight * load_first(grad + c * pixels.count + first, lanes));
          for (int i = 0; i < lanes; ++i) x_grad[c * plane + tap.index[i]] += share[i];
        }
      });
    }
  }

  void to_x(const real* grad, real* x_grad, int threads) const {
    const Index blocks = ceil_div(call.channels, kChannels);
    parallel_for(call.batch * blocks, threads, [&](int, Index item) {
      const Index b = item / blocks, channel = item % blocks * kChannels;
      const int count = int(std::min<Index>(kChannels, call.channels - channel));
      real* const to = x_grad + (b * call.channels + channel) * plane;
      std::fill_n(to, count * plane, real(0));
      for (Index k = 0; k < call.copies; ++k) scatter(k * call.batch + b, channel, count, grad, to);
    });
  }

  // A tap's offset z = S⁻¹·(q - p) moves by -S⁻¹·(dp + dS·z). So this sums the gradient to z times
  // each of the pixel's offsets, 1, and each of z, and applies -S⁻ᵀ at the end.
  void to_map(Index copy, Index from, Index to, const real* grad, real* part) const {
    constexpr int kFactors = kWide ? N + 1 : 1;  // 1, and each of z
    const Map<N, kWide> map(call, copy);
    const real* const x = sample(copy);
    grad += copy * call.channels * pixels.count;
    Vec sums[N][2 * N + 1] = {};
    for (Index first = from; first < to; first += kLanes) {
      const int lanes = lanes_from(first);
      Vec of_sum[N][kFactors] = {}, of_total[N][kFactors] = {}, sum{}, total{};
      map.for_taps(pixels, first, [&](const Tap<N>& tap) SANAIN_VISIT {
        Vec value{};
        for (Index c = 0; c < call.channels; ++c)
          value += load_first(grad + c * pixels.count + first, lanes) *
                   gather(x + c * plane, tap.index, tap.reads);
        sum += tap.weight * value, total += tap.weight;
        SANAIN_UNROLL for (int i = 0; i < N; ++i)
          SANAIN_UNROLL for (int f = 0; f < kFactors; ++f) {
            const Vec slope = f ? tap.slope(i) * tap.z[f - 1] : tap.slope(i);
            of_sum[i][f] += slope * value, of_total[i][f] += slope;
          }
      });
      SANAIN_UNROLL for (int i = 0; i < N; ++i)
        SANAIN_UNROLL for (int f = 0; f < kFactors; ++f) {
          Vec term = kWide ? (of_sum[i][f] - sum / total * of_total[i][f]) / total : of_sum[i][f];
          term = where(first_lanes(lanes), term);
          sums[i][N + f] += term;
          for (int j = 0; !f && j < N; ++j) sums[i][j] += term * pixels.along(j, first);
        }
    }
    for (int column = 0; column <= 2 * N; ++column) {
      double to_z[N];
      for (int i = 0; i < N; ++i) to_z[i] = lane_sum(sums[i][column]);
      for (int j = 0; j < N; ++j) {
        double found = 0;
        for (int i = 0; i < N; ++i) found -= map.inverse[i][j] * to_z[i];
        part[j * (2 * N + 1) + column] = real(found);
      }
    }
  }

  void to_maps(const real* grad, real* map_parts, Index parts, int threads) const {
    const Index run = round_up(ceil_div(pixels.count, parts), kLanes);
    parallel_for(call.copies * call.batch * parts, threads, [&](int, Index item) {
      const Index from = item % parts * run, to = std::min(from + run, pixels.count);
      to_map(item / parts, from, to, grad, map_parts + item * N * (2 * N + 1));
    });
  }
};

template <typename Body>
void with_kernel(const AffineWarp& call, Body body) {
  if (call.ndim == 2)
    call.widths ? body(Kernel<2, true>{call}) : body(Kernel<2, false>{call});
  else
    call.widths ? body(Kernel<3, true>{call}) : body(Kernel<3, false>{call});
}

}  // namespace

void affine_warp(const AffineWarp& call, void* out, int threads) {
  with_kernel(call, [&](const auto& kernel) { kernel.forward(static_cast<real*>(out), threads); });
}

void affine_warp_backward(const AffineWarp& call, const void* grad, void* x_grad, void* map_parts,
                          Index parts, int threads) {
  with_kernel(call, [&](const auto& kernel) {
    const real* const given = static_cast<const real*>(grad);
    if (x_grad) kernel.to_x(given, static_cast<real*>(x_grad), threads);
    if (map_parts) kernel.to_maps(given, static_cast<real*>(map_parts), parts, threads);
  });
}

}  // namespace sanain::SANAIN_VARIANT
