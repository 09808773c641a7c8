// warp_copies: x [batch, channels, pixels] to [copies, batch, channels, pixels].
//
// An output row is a blend of two input rows (four in 3D), which is then resampled along its
// length. The taps are those of ../warp_copies.h. A tap of weight 0 is not read, so σ = 1 copies
// the input.
#include "../api/warp_copies.h"
#include "../warp_copies.h"

#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

template <int N, typename Body>
SANAIN_INLINE void for_pixels(const WarpView<real, N>& v, Body body) {
  const Index width = v.size.along[N - 1];
  for (Index row = 0; row < v.pixels; row += width) {
    Position<N> p = v.position(row);
    for (Index x = 0; x < width; ++x) p.along[N - 1] = x, body(row + x, p);
  }
}

// A tap's two weights, or those of its difference, with 0 for a place outside the axis.
std::array<real, 2> weights_of(const Tap<real>& tap, Index size, bool difference) {
  const auto inside = [=](Index q, real weight) { return q >= 0 && q < size ? weight : real(0); };
  return {inside(tap.left, difference ? -tap.slope : 1 - tap.fraction),
          inside(tap.right, difference ? tap.slope : tap.fraction)};
}

// Resamples a row along the last axis, a vector at a time.
class Resampler {
 public:
  Resampler(const StretchedAxis<real>& axis, bool difference)
      : vectors_(ceil_div(axis.size, kLanes)) {
    for (Index x = 0; x < axis.size; ++x) {
      const Tap<real> tap = axis.tap(x);
      const auto weights = weights_of(tap, axis.size, difference);
      for (int side = 0; side < 2; ++side) {
        vectors_[x / kLanes].weights[side][x % kLanes] = weights[side];
        vectors_[x / kLanes].places[side][x % kLanes] = Lane(side ? tap.right : tap.left);
      }
    }
    for (Taps& taps : vectors_) taps.find_window(axis.size);
  }

  // `row` has two vectors to spare at its end.
  SANAIN_INLINE Vec operator()(const real* row, Index x) const {
    const Taps& taps = vectors_[x / kLanes];
    row += taps.first;
    Vec sum{};
    SANAIN_UNROLL for (int side = 0; side < 2; ++side) {
      const Lanes places = taps.places[side], lanes = places & (kLanes - 1);
      Vec v;
      if (taps.near)
        v = places < kLanes ? permute(load(row), lanes) : permute(load(row + kLanes), lanes);
      else
        for (int i = 0; i < kLanes; ++i) v[i] = row[places[i]];
      sum += taps.weights[side] * (taps.weights[side] != 0 ? v : Vec{});
    }
    return sum;
  }

 private:
  struct Taps {
    Vec weights[2];
    Lanes places[2];  // from `first`
    Index first;
    bool near;  // whether they all lie within two vectors

    void find_window(Index size) {
      Index last = 0;
      first = size - 1;
      for (int side = 0; side < 2; ++side)
        for (int i = 0; i < kLanes; ++i)
          if (weights[side][i] != 0)
            first = std::min<Index>(first, places[side][i]),
            last = std::max<Index>(last, places[side][i]);
      near = last - first < 2 * kLanes;
      for (int side = 0; side < 2; ++side)
        places[side] = Lanes(weights[side] != 0) ? places[side] - Lane(first) : Lanes{};
    }
  };

  std::vector<Taps> vectors_;
};

// A run of one copy's rows, counted over its channels too.
template <int N>
class Rows {
 public:
  static Index runs_of_a_copy(const WarpView<real, N>& v) { return ceil_div(count(v), kRun); }

  Rows(const WarpView<real, N>& v, Index run)
      : copy(run / runs_of_a_copy(v)), first(run % runs_of_a_copy(v) * kRun),
        end(std::min(first + kRun, count(v))), width(v.size.along[N - 1]), stretch(v.stretch(copy)),
        v_(v), blended_(width + 2 * kLanes) {}

  Index start(Index row) const { return copy * v_.channels * v_.pixels + row * width; }

  // Blends the rows that `row` reads. Along the axis `differ`, it takes their derivative by σ.
  const real* blend(Index row, int differ = -1) {
    struct Source {
      Index row;
      real weight;
    } sources[1 << (N - 1)] = {{0, 1}};
    const Index rows = v_.pixels / width;
    const Position<N> p = v_.position(row % rows * width);
    for (int a = 0; a < N - 1; ++a) {
      const Tap<real> tap = stretch.axis(a).tap(p.along[a]);
      const auto weights = weights_of(tap, v_.size.along[a], a == differ);
      for (int i = (2 << a) - 1; i >= 0; --i)
        sources[i] = {sources[i / 2].row * v_.size.along[a] + (i % 2 ? tap.right : tap.left),
                      sources[i / 2].weight * weights[i % 2]};
    }
    const real* const plane = v_.plane(copy, row / rows);
    real* const to = blended_.data();
    for_vectors(width, [&](Index x, int n) {
      Vec sum{};
      for (const auto& [source, weight] : sources)
        if (weight != 0)
          sum += weight * (weight == weight ? load_first(plane + source * width + x, n) : sum);
      store(to + x, sum);
    });
    return to;
  }

  const Index copy, first, end, width;
  const Stretch<real, N> stretch;

 private:
  static constexpr Index kRun = 512;
  static Index count(const WarpView<real, N>& v) {
    return v.channels * v.pixels / v.size.along[N - 1];
  }

  const WarpView<real, N>& v_;
  std::vector<real> blended_;
};

template <int N>
void forward(const WarpView<real, N> v, real* copies, int threads) {
  parallel_for(v.copies * v.batch * Rows<N>::runs_of_a_copy(v), threads, [&](int, Index run) {
    Rows<N> rows(v, run);
    const Resampler resample(rows.stretch.axis(N - 1), false);
    for (Index row = rows.first; row < rows.end; ++row) {
      const real* from = rows.blend(row);
      real* to = copies + rows.start(row);
      for_vectors(rows.width, [&](Index x, int n) { store_first(to + x, resample(from, x), n); });
    }
  });
}

template <int N>
void scale_gradient(const WarpView<real, N> v, const real* grad, real* scale_grad, int threads) {
  const Index runs = Rows<N>::runs_of_a_copy(v);
  std::vector<std::array<double, N>> sums(v.copies * v.batch * runs);
  parallel_for(sums.size(), threads, [&](int, Index run) {
    Rows<N> rows(v, run);
    const Resampler resamplers[] = {{rows.stretch.axis(N - 1), false},
                                    {rows.stretch.axis(N - 1), true}};
    std::array<double, N> total{};
    for (Index first = rows.first; first < rows.end; first += 8)
      for (int a = 0; a < N; ++a) {
        Vec sum{};
        for (Index row = first; row < std::min(first + 8, rows.end); ++row) {
          const real *from = rows.blend(row, a), *seed = grad + rows.start(row);
          for_vectors(rows.width, [&](Index x, int n) {
            sum += load_first(seed + x, n) * resamplers[a == N - 1](from, x);
          });
        }
        total[a] += lane_sum(sum);
      }
    sums[run] = total;
  });
  for (Index i = 0; i < v.copies * v.batch * N; ++i) {
    double total = 0;
    for (Index run = 0; run < runs; ++run) total += sums[i / N * runs + run][i % N];
    scale_grad[i] = real(total);
  }
}

template <int N>
void backward(const WarpView<real, N> v, const real* grad, real* x_grad, real* scale_grad,
              int threads) {
  const Index planes = v.batch * v.channels;
  parallel_for(x_grad ? planes : 0, threads, [=](int, Index plane) {
    real* to = x_grad + plane * v.pixels;
    std::fill_n(to, v.pixels, real(0));
    for (Index k = 0; k < v.copies; ++k) {
      const auto stretch = v.stretch(k * v.batch + plane / v.channels);
      const real* from = grad + (k * planes + plane) * v.pixels;
      for_pixels(v, [&](Index i, const Position<N>& q) { to[i] += stretch.input_grad(from, q); });
    }
  });
  if (scale_grad) scale_gradient(v, grad, scale_grad, threads);
}

}  // namespace

void warp_copies(const Warp& call, void* copies, int threads) {
  real* to = static_cast<real*>(copies);
  if (call.ndim == 2) return forward(WarpView<real, 2>(call), to, threads);
  forward(WarpView<real, 3>(call), to, threads);
}

void warp_copies_backward(const Warp& call, const void* grad, void* x_grad, void* scale_grad,
                          int threads) {
  const auto run = [&](auto view) {
    backward(view, static_cast<const real*>(grad), static_cast<real*>(x_grad),
             static_cast<real*>(scale_grad), threads);
  };
  call.ndim == 2 ? run(WarpView<real, 2>(call)) : run(WarpView<real, 3>(call));
}

}  // namespace sanain::SANAIN_VARIANT
