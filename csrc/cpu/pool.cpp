// pool: planes [depth, height, width] through a maximum or a filter along one axis at a time. A
// worker takes as many planes as a vector has lanes, and transposes them so that a pixel is a
// vector. Any window, step and size then runs at full width. It goes through the planes in
// bands along their first axis, which bounds its memory.
#include "../api/pool.h"

#include <limits>

#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr Index kBandPixels = 1024, kBandRows = 8;  // a band covers at least so many

// A sweep within a band, on an array [outer, inputs, inner].
struct BandSweep : Sweep {
  Index outer, inputs, inner;
  Index from, to;  // where its input and output lie in a worker's memory

  // Calls body(output, the first tap inside, its input, the taps inside).
  template <typename Body>
  SANAIN_INLINE void for_windows(Body body) const {
    for (Index o = 0; o < outputs; ++o) {
      const Index corner = o * step - padding;
      Index first = 0, end = window;
      while (first < end && corner + first * dilation < 0) ++first;
      while (first < end && corner + (end - 1) * dilation >= inputs) --end;
      const Index start = corner + first * dilation, taps = end - first;
      if (inner == 1)
        for (Index a = 0; a < outer; ++a) body(a * outputs + o, first, a * inputs + start, taps);
      else
        for (Index a = 0; a < outer; ++a)
          for (Index b = 0; b < inner; ++b)
            body((a * outputs + o) * inner + b, first, (a * inputs + start) * inner + b, taps);
    }
  }

  static SANAIN_INLINE Lanes beats(Vec v, Vec best) { return (v > best) | (v != v); }

  void forward(Vec* room, const real* taps) const {
    const Vec* x = room + from;
    Vec* y = room + to;
    const Index gap = dilation * inner;
    if (largest)
      return for_windows([=](Index o, Index, Index i, Index count) {
        Vec best = count ? x[i] : splat(-std::numeric_limits<real>::infinity());
        for (Index k = 1; k < count; ++k)
          best = beats(x[i + k * gap], best) ? x[i + k * gap] : best;
        y[o] = best;
      });
    for_windows([=](Index o, Index first, Index i, Index count) {
      Vec sum{};
      for (Index k = 0; k < count; ++k) sum += taps[first + k] * x[i + k * gap];
      y[o] = sum;
    });
  }

  // Only a maximum reads `values`. As in torch, the first of equal ones takes the gradient.
  void backward(Vec* grads, const Vec* values, const real* taps) const {
    const Vec *x = values + from, *seed = grads + to;
    Vec* grad = grads + from;
    const Index gap = dilation * inner;
    std::fill_n(grad, outer * inputs * inner, Vec{});
    if (largest)
      return for_windows([=](Index o, Index, Index i, Index count) {
        if (!count) return;
        Vec best = x[i];
        Lanes winner{};
        for (Index k = 1; k < count; ++k) {
          const Lanes wins = beats(x[i + k * gap], best);
          best = wins ? x[i + k * gap] : best;
          winner = wins ? Lane(k) + Lanes{} : winner;
        }
        for (Index k = 0; k < count; ++k) grad[i + k * gap] += winner == Lane(k) ? seed[o] : Vec{};
      });
    for_windows([=](Index o, Index first, Index i, Index count) {
      const Vec value = seed[o];
      for (Index k = 0; k < count; ++k) grad[i + k * gap] += taps[first + k] * value;
    });
  }
};

// Consecutive pixels of a plane.
struct Span {
  Index start, count;
};

struct Band {
  Span input, output;
  std::vector<BandSweep> sweeps;
  Index room;  // in vectors
};

class Bands {
 public:
  explicit Bands(const WindowPool& call)
      : taps(call.taps.begin(), call.taps.end()), call_(call), out_(call.size) {
    Index step = 1;
    for (const Sweep& sweep : call.sweeps) {
      out_[sweep.axis] = sweep.outputs;
      step *= sweep.axis ? 1 : sweep.step;
    }
    const Index rows = std::max(kBandRows, kBandPixels / (step * call.size[1] * call.size[2]));
    for (Index first = 0; first < out_[0]; first += rows) {
      all.push_back(band(first, std::min(first + rows, out_[0])));
      room = std::max(room, whole_lines(all.back().room * kLanes) / kLanes);
    }
  }

  Index output_pixels() const { return volume(out_); }

  std::vector<Band> all;
  std::vector<real> taps;
  Index room = 0;

 private:
  // Works back from these rows of the output to the rows that each sweep reads.
  Band band(Index first, Index end) const {
    Band band{{}, {first * out_[1] * out_[2], (end - first) * out_[1] * out_[2]}, {}, 0};
    Index rows = call_.size[0];
    for (const Sweep& sweep : call_.sweeps) {
      band.sweeps.push_back({sweep, 0, rows, 0, 0, 0});
      if (!sweep.axis) rows = sweep.outputs;
    }
    for (auto sweep = band.sweeps.rbegin(); sweep != band.sweeps.rend(); ++sweep) {
      if (sweep->axis) continue;
      const Index corner = first * sweep->step - sweep->padding;
      const Index reach =
          (end - first - 1) * sweep->step + (sweep->window - 1) * sweep->dilation + 1;
      sweep->outputs = end - first;
      first = std::clamp<Index>(corner, 0, sweep->inputs);
      end = sweep->outputs ? std::clamp(corner + reach, first, sweep->inputs) : first;
      sweep->padding = first - corner;
    }
    Extent size{end - first, call_.size[1], call_.size[2]};
    band.input = {first * size[1] * size[2], volume(size)};
    for (BandSweep& sweep : band.sweeps) {
      sweep.outer = sweep.inner = 1;
      for (int a = 0; a < 3; ++a)
        if (a != sweep.axis) (a < sweep.axis ? sweep.outer : sweep.inner) *= size[a];
      sweep.inputs = size[sweep.axis];
      sweep.from = band.room;
      sweep.to = band.room += round_up(volume(size), kLanes);
      size[sweep.axis] = sweep.outputs;
    }
    band.room += round_up(volume(size), kLanes);
    return band;
  }

  const WindowPool& call_;
  Extent out_;
};

// Up to kLanes planes of an array. Its vectors must have room up to a multiple of kLanes.
template <typename Real>
struct Planes {
  Real* data;
  Index pixels, count;

  Planes(Real* array, Index plane_pixels, Index planes, Index group)
      : data(array + group * kLanes * plane_pixels), pixels(plane_pixels),
        count(std::min<Index>(kLanes, planes - group * kLanes)) {}

  void gather(Vec* to, const Span& span) const {
    for_vectors(span.count, [&](Index i, int n) {
      real* square = reinterpret_cast<real*>(to + i);
      const real* from = data + span.start + i;
      if (n == kLanes && count == kLanes) return turn(square, kLanes, from, pixels);
      for (Index p = 0; p < kLanes; ++p)
        to[i + p] = p < count ? load_first(from + p * pixels, n) : Vec{};
      turn(square, kLanes, square, kLanes);
    });
  }

  // Adds to the first `shared` pixels, and stores the others. It spoils `from`.
  void scatter(Vec* from, const Span& span, Index shared) const {
    for_vectors(span.count, [&](Index i, int n) {
      real *square = reinterpret_cast<real*>(from + i), *to = data + span.start + i;
      if (n == kLanes && count == kLanes && i >= shared) return turn(to, pixels, square, kLanes);
      turn(square, kLanes, square, kLanes);
      const int added = int(std::clamp<Index>(shared - i, 0, n));
      for (Index p = 0; p < count; ++p, to += pixels)
        store_first(to, from[i + p] + load_first(to, added), n);
    });
  }

  void clear(Index start, Index end) const {
    for (Index p = 0; p < count && start < end; ++p)
      std::fill(data + p * pixels + start, data + p * pixels + end, real(0));
  }

  static __attribute__((noinline)) void turn(real* to, Index gap, const real* from, Index step) {
    transpose(to, gap, from, step);
  }
};

}  // namespace

void pool(const WindowPool& call, void* y, int threads) {
  const Bands bands(call);
  const Index count = Index(bands.all.size()), tasks = ceil_div(call.planes, kLanes) * count;
  threads = int(std::clamp<Index>(tasks, 1, threads));
  Vec* memory = reinterpret_cast<Vec*>(scratch_reals(threads * bands.room * kLanes));
  parallel_for(tasks, threads, [&](int worker, Index task) {
    const Band& band = bands.all[task % count];
    const Index group = task / count;
    Vec* room = memory + worker * bands.room;
    Planes(static_cast<const real*>(call.x), volume(call.size), call.planes, group)
        .gather(room, band.input);
    for (const BandSweep& sweep : band.sweeps) sweep.forward(room, bands.taps.data());
    Planes(static_cast<real*>(y), bands.output_pixels(), call.planes, group)
        .scatter(room + band.sweeps.back().to, band.output, 0);
  });
}

void pool_backward(const WindowPool& call, const void* y_grad, void* x_grad, int threads) {
  const Bands bands(call);
  const Index groups = ceil_div(call.planes, kLanes), pixels = volume(call.size);
  threads = int(std::clamp<Index>(groups, 1, threads));
  Vec* memory = reinterpret_cast<Vec*>(scratch_reals(threads * 2 * bands.room * kLanes));
  parallel_for(groups, threads, [&](int worker, Index group) {
    Vec *values = memory + worker * 2 * bands.room, *grads = values + bands.room;
    const Planes x(static_cast<const real*>(call.x), pixels, call.planes, group);
    const Planes seed(static_cast<const real*>(y_grad), bands.output_pixels(), call.planes, group);
    const Planes result(static_cast<real*>(x_grad), pixels, call.planes, group);
    Index written = 0;  // neighbouring bands may overlap, or leave a gap
    for (const Band& band : bands.all) {
      const std::vector<BandSweep>& sweeps = band.sweeps;
      if (sweeps[0].largest) x.gather(values, band.input);
      for (std::size_t i = 1; i < sweeps.size() && sweeps[i].largest; ++i)
        sweeps[i - 1].forward(values, nullptr);
      seed.gather(grads + sweeps.back().to, band.output);
      for (auto sweep = sweeps.rbegin(); sweep != sweeps.rend(); ++sweep)
        sweep->backward(grads, values, bands.taps.data());
      result.clear(written, band.input.start);
      result.scatter(grads, band.input, written - band.input.start);
      written = std::max(written, band.input.start + band.input.count);
    }
    result.clear(written, pixels);
  });
}

}  // namespace sanain::SANAIN_VARIANT
