// unwarp_moments: outputs [copies, batch, channels, pixels] to a mean and a variance, each
// [batch, channels, pixels]. A worker stretches back a few rows of every copy, and reduces them
// while they are in its cache. The backward pass makes those rows again, and scatters their
// gradient, so there a worker takes whole planes.
#include "../api/unwarp_moments.h"

#include <cmath>

#include "simd/resample.h"

namespace sanain::SANAIN_VARIANT {
namespace {

// How one copy of one sample is stretched back.
struct Copy {
  RowMixer rows, rows_with_slopes;
  ColumnMixer columns, columns_back, column_slopes;
  std::array<std::vector<real>, 3> seen;  // along each axis, 1 or 0, in whole vectors

  Copy() = default;

  Copy(const Unwarp& call, Index copy, bool backward) {
    const real* scale = static_cast<const real*>(call.scale) + copy * call.ndim;
    std::array<Taps, 3> taps;
    for (int a = 0; a < 3; ++a)
      taps[a] = axis_taps(a, call.size[a], a + call.ndim < 3 ? 1 : scale[a + call.ndim - 3]);
    rows = {taps[0].pruned(), taps[1].pruned()};
    columns = ColumnMixer(taps[2].pruned());
    if (!backward) return;
    rows_with_slopes = {call.ndim == 3 ? taps[0] : rows.depth, taps[1]};
    columns_back = ColumnMixer(taps[2].pruned().transposed());
    column_slopes = ColumnMixer(taps[2].derivative());
  }

 private:
  Taps axis_taps(int axis, Index size, double sigma) {
    const auto index = [=](double at) { return Index(std::fmin(std::fmax(at, 0), size - 1)); };
    std::vector<Tap> taps;
    seen[axis].resize(round_up(size, kLanes));
    for (Index q = 0; q < size; ++q) {
      const double offset = q - double(size - 1) / 2, shift = offset * (sigma - 1);
      const double whole = std::floor(shift);
      const real fraction = real(shift - whole);
      taps.push_back({q, index(q + whole), 1 - fraction, real(-offset)});
      taps.push_back({q, index(q + whole + 1), fraction, real(offset)});
      seen[axis][q] = !(std::fabs(offset * sigma) > double(size) / 2);  // NaN must show
    }
    return {taps, size, size};
  }
};

class Unwarper {
 public:
  Unwarper(const Unwarp& call, int threads, bool backward)
      : call_(call), threads_(threads), width_(call.size[2]), rows_(call.size[0] * call.size[1]),
        planes_(call.batch * call.channels), step_(block_step(width_)), block_(kBlockRows * step_),
        copies_(call.copies * call.batch) {
    parallel_for(copies_.size(), threads, [&](int, Index i) { copies_[i] = {call, i, backward}; });
    scratch_ = scratch_reals(threads * each());
  }

  void forward(real* means, real* variances) const {
    parallel_blocks(planes_, rows_, threads_, [&](int worker, Index plane, Index first, int count) {
      const Memory m = memory(worker);
      for_pixels(m, plane, first, count, [&](const Pixels& p) {
        Vec variance{};
        for (Index k = 0; k < call_.copies; ++k) {
          const Vec gap = load(p.values + k * block_) - p.mean;
          variance += load(m.weights + k * kLanes) * gap * gap;
        }
        store_first(means + p.at, p.mean, p.count);
        store_first(variances + p.at, variance, p.count);
      });
    });
  }

  void backward(const real* mean_grad, const real* variance_grad, real* grad, real* parts) const {
    parallel_for(planes_, threads_, [&](int worker, Index plane) {
      const Memory m = memory(worker);
      std::vector<std::array<double, 3>> sums(call_.copies);
      for (Index k = 0; k < call_.copies; ++k)
        std::fill_n(grad + start(k, plane), rows_ * width_, real(0));
      for_blocks(0, rows_, [&](Index first, int count) {
        // The variance's derivative by the mean is 0, so that term is left out.
        for_pixels(m, plane, first, count, [&](const Pixels& p) {
          const Vec direct = p.seen * load_first(mean_grad + p.at, p.count);
          const Vec spread = p.seen * 2 * load_first(variance_grad + p.at, p.count);
          for (Index k = 0; k < call_.copies; ++k) {
            const Vec gap = load(p.values + k * block_) - p.mean;
            store(p.values + k * block_, load(m.weights + k * kLanes) * (direct + spread * gap));
          }
        });
        for (Index k = 0; k < call_.copies; ++k)
          scatter(m, k, plane, first, count, grad, parts ? sums[k].data() : nullptr);
      });
      const int ndim = call_.ndim;
      for (Index k = 0; parts && k < call_.copies; ++k)
        std::copy_n(sums[k].end() - ndim, ndim, parts + (k * planes_ + plane) * ndim);
    });
  }

 private:
  struct Memory {
    real* mixed;    // a block for each copy, mixed along the depth and height
    real* values;   // the same along the width too, and then their gradient
    real* back;     // one block: the gradient of `mixed`
    real* weights;  // a vector for each copy
  };

  // One vector of a row.
  struct Pixels {
    Index at;
    int count;
    real* values;  // of the first copy
    Vec mean;
    Vec seen;  // by any copy: 1 or 0
  };

  Index each() const { return whole_lines(call_.copies * (2 * block_ + kLanes) + block_); }

  Memory memory(int worker) const {
    real* const first = scratch_ + worker * each();
    const Index blocks = call_.copies * block_;
    return {first, first + blocks, first + 2 * blocks, first + 2 * blocks + block_};
  }

  Index start(Index k, Index plane) const { return (k * planes_ + plane) * rows_ * width_; }
  const real* outputs() const { return static_cast<const real*>(call_.outputs); }

  // Stretches a block back, and calls body(pixels) with the copies' weights in memory.
  template <typename Body>
  void for_pixels(const Memory m, Index plane, Index first, int count, Body body) const {
    const Index copies = call_.copies, batch = call_.batch;
    const Copy* const own = &copies_[plane / call_.channels];
    for (Index k = 0; k < copies; ++k) {
      real* const mixed = m.mixed + k * block_;
      own[k * batch].rows.mix(mixed, outputs() + start(k, plane), width_, first, count);
      own[k * batch].columns.mix_into(m.values + k * block_, mixed);
    }
    own->rows.for_rows(first, count, [&](int r, Index z, Index y) {
      for_vectors(width_, [&](Index i, int n) {
        Vec viewers{};
        for (Index k = 0; k < copies; ++k) {
          const auto& seen = own[k * batch].seen;
          const Vec sees = seen[0][z] * seen[1][y] * load(seen[2].data() + i);
          store(m.weights + k * kLanes, sees);
          viewers += sees;
        }
        const Vec unseen = viewers == 0 ? splat(1) : Vec{};
        const Vec share = 1 / (viewers + real(copies) * unseen);
        const Index at = (plane * rows_ + first + r) * width_ + i;
        Pixels p{at, n, m.values + r * step_ + i, {}, 1 - unseen};
        for (Index k = 0; k < copies; ++k) {
          const Vec weight = (load(m.weights + k * kLanes) + unseen) * share;
          store(m.weights + k * kLanes, weight);
          p.mean += weight * load(p.values + k * block_);
        }
        body(p);
      });
    });
  }

  // Sends the gradient of copy k's block on to the outputs and, given `sums`, to σ.
  void scatter(const Memory& m, Index k, Index plane, Index first, int count, real* grad,
               double* sums) const {
    const Copy& copy = copies_[k * call_.batch + plane / call_.channels];
    const real* const seeds = m.values + k * block_;
    const real* const from = outputs() + start(k, plane);
    real* const to = grad + start(k, plane);
    copy.columns_back.mix_into(m.back, seeds);
    Vec slopes[3] = {};
    const RowMixer& rows = sums ? copy.rows_with_slopes : copy.rows;
    rows.for_rows(first, count, [&](int r, Index z, Index y) {
      rows.for_taps(z, y, [&](Index row, const Tap& a, const Tap& b) {
        const real weight = a.weight * b.weight;
        Vec product{};
        for_vectors(width_, [&](Index i, int n) {
          const Vec seed = load(m.back + r * step_ + i);
          const Index at = row * width_ + i;
          if (weight != 0) store_first(to + at, load_first(to + at, n) + weight * seed, n);
          if (sums) product += seed * load_first(from + at, n);
        });
        slopes[0] += a.slope * b.weight * product;
        slopes[1] += a.weight * b.slope * product;
      });
    });
    if (!sums) return;
    copy.column_slopes.mix(m.mixed + k * block_, [&](int r, Index i, Vec slope, int) {
      slopes[2] += slope * load(seeds + r * step_ + i);
    });
    for (int a = 3 - call_.ndim; a < 3; ++a) sums[a] += lane_sum(slopes[a]);
  }

  const Unwarp& call_;
  const int threads_;
  const Index width_, rows_, planes_, step_, block_;
  std::vector<Copy> copies_;  // [copies, batch]
  real* scratch_;
};

}  // namespace

void unwarp_moments(const Unwarp& call, void* mean, void* variance, int threads) {
  Unwarper(call, threads, false).forward(static_cast<real*>(mean), static_cast<real*>(variance));
}

void unwarp_moments_backward(const Unwarp& call, const void* mean_grad, const void* variance_grad,
                             void* outputs_grad, void* scale_parts, int threads) {
  Unwarper(call, threads, true)
      .backward(static_cast<const real*>(mean_grad), static_cast<const real*>(variance_grad),
                static_cast<real*>(outputs_grad), static_cast<real*>(scale_parts));
}

}  // namespace sanain::SANAIN_VARIANT
