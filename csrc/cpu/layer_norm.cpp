// layer_norm: x [batch, channels, pixels], normalised over its channels. A worker takes a short
// piece of one sample, whose channels then stay in its cache while it reads them several times.
#include "../api/layer_norm.h"

#include "simd/functions.h"
#include "simd/scale_shift.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr Index kPiece = 256;
using Run = Vec[kPiece / kLanes];

// A piece with its statistics.
class Normalised {
 public:
  Normalised(const LayerNorm& call, const FlatPiece& piece) : call_(call), piece_(piece) {
    const real* direction = reals(call.direction);
    for (Index c = 0; c < call.input.channels; ++c) weight += direction[c] * direction[c];
    weight = 1 / std::max(weight, real(1e-30));
    all_rows([&](Index c, Index v, Index at, int n) {
      mean[v] += load_first(reals(call.input.x) + at, n) * (direction[c] * weight);
    });
    all_rows([&](Index c, Index v, Index at, int n) {
      const Vec u = centred(c, v, at, n);
      gain[v] += u * u;
    });
    for (Index v = 0; v < piece.vectors(); ++v) {
      const Vec spread = square_root(gain[v] / real(call.input.channels) + real(call.eps));
      gain[v] = first_lanes(piece.length - v * kLanes) ? real(1) / spread : Vec{};
    }
  }

  // Calls body(channel, vector, place in the arrays, pixels).
  template <typename Body>
  SANAIN_INLINE void row(Index c, Body body) const {
    const Index at = place(piece_, c, call_.input.channels, call_.input.pixels);
    for_vectors(piece_.length, [&](Index i, int n) __attribute__((always_inline)) {
      body(c, std::size_t(i) / kLanes, at + i, n);
    });
  }

  template <typename Body>
  SANAIN_INLINE void all_rows(Body body) const {
    for (Index c = 0; c < call_.input.channels; ++c) row(c, body);
  }

  SANAIN_INLINE Vec centred(Index c, Index v, Index at, int n) const {
    return load_first(reals(call_.input.x) + at, n) - mean[v] * reals(call_.direction)[c];
  }

  real weight = 0;  // 1 / |direction|²
  Run mean{}, gain{};

 private:
  const LayerNorm& call_;
  const FlatPiece piece_;
};

}  // namespace

void layer_norm(const LayerNorm& call, void* y, int threads) {
  const Pieces pieces(call.input, kPiece);
  parallel_for(pieces.count(), threads, [&](int, Index p) {
    const Normalised x(call, pieces[p]);
    for (Index c = 0; c < call.input.channels; ++c) {
      const real scale = entry(call.input.scale, c, 1), shift = entry(call.input.shift, c, 0);
      x.row(c, [&](Index, Index v, Index at, int n) {
        store_first(reals(y) + at, x.centred(c, v, at, n) * x.gain[v] * scale + shift, n);
      });
    }
  });
}

void layer_norm_backward(const LayerNorm& call, const void* y_grad, const ScaleShiftGrads& grads,
                         int threads) {
  const Pieces pieces(call.input, kPiece);
  const Index channels = call.input.channels, step = whole_lines(2 * channels);
  real* sums = scratch_reals(pieces.count() * step);
  parallel_for(pieces.count(), threads, [&](int, Index p) {
    const Normalised x(call, pieces[p]);
    Run along{}, outward{};  // the gradient's parts along the direction, and along the result
    for (Index c = 0; c < channels; ++c) {
      const real scale = entry(call.input.scale, c, 1), direction = reals(call.direction)[c];
      Vec scale_sum{}, shift_sum{};
      x.row(c, [&](Index, Index v, Index at, int n) {
        const Vec seed = load_first(reals(y_grad) + at, n);
        const Vec product = seed * x.centred(c, v, at, n) * x.gain[v];
        scale_sum += product, shift_sum += seed;
        along[v] += seed * (scale * direction * x.weight);
        outward[v] += product * (scale / real(channels));
      });
      sums[p * step + c] = real(lane_sum(scale_sum));
      sums[p * step + channels + c] = real(lane_sum(shift_sum));
    }
    for (Index c = 0; c < channels; ++c) {
      const real scale = entry(call.input.scale, c, 1), direction = reals(call.direction)[c];
      x.row(c, [&](Index, Index v, Index at, int n) {
        const Vec removed = along[v] * direction + outward[v] * x.centred(c, v, at, n) * x.gain[v];
        const Vec seed = load_first(reals(y_grad) + at, n);
        store_first(reals(grads.x) + at, (seed * scale - removed) * x.gain[v], n);
      });
    }
  });
  total(grads.scale, sums, channels, pieces.count(), step);
  total(grads.shift, sums + channels, channels, pieces.count(), step);
}

}  // namespace sanain::SANAIN_VARIANT
