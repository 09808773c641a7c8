// block_act: x [batch, channels, pixels] to y [batch, outputs, pixels]. A worker takes a piece of
// one sample through every block, since blocks may share channels. What a block computes once a
// pixel, such as its gate, stays on the stack while its channels are read.
#include "../api/block_act.h"

#include "simd/functions.h"
#include "simd/scale_shift.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr Index kPiece = 1024;
constexpr real kTinySquare = 1e-20;
using Run = Vec[kPiece / kLanes];

// One block on one piece. Its bodies get (vector, first pixel, pixels).
class Work {
 public:
  Work(const BlockAct& call, const FlatPiece& piece, Index index)
      : block(call.blocks[index]), activation{block.function, call.leaks ? call.leaks[index] : 0},
        call_(call), piece_(piece), offset_(entry(call.offset, index, 0)) {}

  Index outputs() const { return block.kind >= Kind::length ? 1 : block.size; }
  // Whether the block only moves channels, as those that bundle a convolution's fields do.
  bool copies() const {
    const ScaleShift& in = call_.input;
    return block.kind == Kind::each && block.function == Function::none && !in.scale && !in.shift &&
           !in.residual && !call_.offset;
  }
  Channel channel(Index c) const { return {call_.input, piece_, block.source + c}; }

  template <typename Body>
  SANAIN_INLINE void each(Body body) const {
    for_vectors(piece_.length, [&](Index i, int n) __attribute__((always_inline)) {
      body(std::size_t(i) / kLanes, i, n);
    });
  }

  void copy(real* to, const real* from, bool add) const {
    each([=](Index, Index i, int n) {
      const Vec v = load_first(from + i, n);
      store_first(to + i, add ? v + load_first(to + i, n) : v, n);
    });
  }

  // Fills `to` with a channel less the offset.
  void argument(Run& to, const Channel z) const {
    each([&](Index v, Index i, int n) { to[v] = z(i, n) - offset_; });
  }

  Channel gate() const {
    if (!call_.gates) return {call_.input, piece_, block.gate};
    return {{0, call_.gate_count, call_.input.pixels, call_.gates}, piece_, block.gate};
  }

  // The inverse is 0 where the vector has no direction.
  void lengths(Run& length, Run& inverse) const {
    std::fill_n(length, piece_.vectors(), Vec{});
    for (Index c = 0; c < block.size; ++c)
      each([&, z = channel(c)](Index v, Index i, int n) { length[v] += z(i, n) * z(i, n); });
    for (Index v = 0; v < piece_.vectors(); ++v) {
      const Lanes tiny = length[v] <= kTinySquare;
      const Vec root = square_root(length[v]);
      length[v] = tiny ? Vec{} : root;
      inverse[v] = tiny ? Vec{} : real(1) / root;
    }
  }

  // A vector without a direction gets an argument at which every function is finite.
  void norm_argument(Run& length) const {
    for (Index v = 0; v < piece_.vectors(); ++v)
      length[v] = length[v] == real(0) ? Vec{} : length[v] - offset_;
  }

  // As in torch, the first of equal values wins, and so does NaN.
  void maximum(Run& best, Run& winner) const {
    each([&, z = channel(0)](Index v, Index i, int n) { best[v] = z(i, n), winner[v] = Vec{}; });
    for (Index c = 1; c < block.size; ++c)
      each([&, z = channel(c)](Index v, Index i, int n) {
        const Vec value = z(i, n);
        const Lanes wins = (best[v] == best[v]) & ~(value <= best[v]);
        best[v] = wins ? value : best[v];
        winner[v] = wins ? splat(real(c)) : winner[v];
      });
  }

  const Block block;
  const Activation activation;

 private:
  const BlockAct& call_;
  const FlatPiece piece_;
  const real offset_;
};

void forward(const Work& work, Index vectors, real* y, Index pixels) {
  const Block& block = work.block;
  Run value, other;
  const auto write = [&](real* to) {
    work.each([&](Index v, Index i, int n) { store_first(to + i, value[v], n); });
  };
  switch (block.kind) {
    case Kind::each:
      for (Index c = 0; c < block.size; ++c) {
        if (work.copies()) {
          work.copy(y + c * pixels, work.channel(c).x, false);
          continue;
        }
        work.argument(value, work.channel(c));
        apply<false>(work.activation, value, nullptr, vectors);
        write(y + c * pixels);
      }
      return;
    case Kind::length: return work.lengths(value, other), write(y);
    case Kind::max: return work.maximum(value, other), write(y);
    case Kind::gate:
      work.argument(value, work.gate());
      apply<false>(work.activation, value, nullptr, vectors);
      break;
    case Kind::norm:
      work.lengths(value, other);
      work.norm_argument(value);
      apply<false>(work.activation, value, nullptr, vectors);
      for (Index v = 0; v < vectors; ++v) value[v] *= other[v];
  }
  for (Index c = 0; c < block.size; ++c, y += pixels)
    work.each([&, z = work.channel(c)](Index v, Index i, int n) {
      store_first(y + i, z(i, n) * value[v], n);
    });
}

// The gradients of one piece. The first to reach a channel is stored, and later ones are added.
class Backward {
 public:
  // The sums are the scales' and shifts' gradients, then the offsets', then marks of the channels
  // and gates that have been reached.
  static Index sums_size(const BlockAct& call) {
    return 3 * call.input.channels + call.block_count + call.gate_count;
  }

  Backward(const BlockAct& call, const BlockActGrads& grads, const FlatPiece& piece, real* sums)
      : call_(call), grads_(grads), piece_(piece), channels_(call.input.channels), sums_(sums),
        reached_(sums + 2 * channels_ + call.block_count) {
    std::fill_n(sums, sums_size(call), real(0));
  }

  void run() {
    const Index pixels = call_.input.pixels;
    const real* seed = reals(grads_.y) + place(piece_, 0, call_.outputs, pixels);
    for (Index index = 0; index < call_.block_count; ++index) {
      const Work work(call_, piece_, index);
      sums_[2 * channels_ + index] = -real(through(work, seed));
      seed += work.outputs() * pixels;
    }
    const auto clear = [&](void* grad, Index c, Index count) {
      if (grad) std::fill_n(reals(grad) + place(piece_, c, count, pixels), piece_.length, real(0));
    };
    for (Index c = 0; c < channels_; ++c)
      for (void* grad : {grads_.input.x, grads_.input.residual})
        if (!reached_[c]) clear(grad, c, channels_);
    for (Index g = 0; g < call_.gate_count; ++g)
      if (!reached_[channels_ + g]) clear(grads_.gates, g, call_.gate_count);
  }

 private:
  // Sends `grad(vector, first pixel, pixels)` to a channel, and returns its sum.
  template <typename Grad>
  SANAIN_INLINE double send(const Work& work, Index c, Grad grad) {
    const Channel z(call_.input, piece_, c);
    const ScaleShiftGrads grads = grads_.input;
    const bool add = std::exchange(reached_[c], 1);
    Vec scale{}, shift{};
    work.each([&](Index v, Index i, int n) __attribute__((always_inline)) {
      z.send_back(grads, i, n, grad(v, i, n), add, scale, shift);
    });
    const double sum = lane_sum(shift);
    sums_[c] += real(lane_sum(scale));
    sums_[channels_ + c] += real(sum);
    return sum;
  }

  double send_run(const Work& work, Index c, const Run& grad) {
    return send(work, c, [&](Index v, Index, int) { return grad[v]; });
  }

  double send_to_gates(const Work& work, const Run& grad) {
    const Channel gate = work.gate();
    const bool add = std::exchange(reached_[channels_ + work.block.gate], 1);
    Vec unused{}, sum{};
    work.each([&](Index v, Index i, int n) {
      if (grads_.gates) return gate.send_back({grads_.gates}, i, n, grad[v], add, unused, sum);
      sum += first_lanes(n) ? grad[v] : Vec{};
    });
    return lane_sum(sum);
  }

  // The product of the block's vector with its gradient.
  void dot(const Work& work, const real* seed, Run& result) const {
    std::fill_n(result, piece_.vectors(), Vec{});
    for (Index c = 0; c < work.block.size; ++c, seed += call_.input.pixels)
      work.each([&, z = work.channel(c)](Index v, Index i, int n) {
        result[v] += z(i, n) * load_first(seed + i, n);
      });
  }

  // Returns the sum of the gradient to the function's argument.
  double through(const Work& work, const real* seed) {
    const Block& block = work.block;
    const Index vectors = piece_.vectors(), pixels = call_.input.pixels;
    Run value, grad, inverse, along;
    double sum = 0;
    switch (block.kind) {
      case Kind::each:
        for (Index c = 0; c < block.size; ++c, seed += pixels) {
          if (work.copies()) {
            const bool add = std::exchange(reached_[block.source + c], 1);
            work.copy(reals(grads_.input.x) + work.channel(c).at, seed, add);
            continue;
          }
          work.each([&](Index v, Index i, int n) { grad[v] = load_first(seed + i, n); });
          if (block.function != Function::none) work.argument(value, work.channel(c));
          apply<true>(work.activation, value, grad, vectors);
          sum += send_run(work, block.source + c, grad);
        }
        return sum;
      case Kind::max:
        work.maximum(value, along);
        for (Index c = 0; c < block.size; ++c)
          send(work, block.source + c, [&](Index v, Index i, int n) {
            return along[v] == real(c) ? load_first(seed + i, n) : Vec{};
          });
        return 0;
      case Kind::length:
        work.lengths(value, inverse);
        for (Index c = 0; c < block.size; ++c)
          send(work, block.source + c, [&, z = work.channel(c)](Index v, Index i, int n) {
            return z(i, n) * inverse[v] * load_first(seed + i, n);
          });
        return 0;
      case Kind::gate:
        dot(work, seed, grad);
        work.argument(value, work.gate());
        apply<true>(work.activation, value, grad, vectors);
        for (Index c = 0; c < block.size; ++c, seed += pixels)
          send(work, block.source + c,
               [&](Index v, Index i, int n) { return load_first(seed + i, n) * value[v]; });
        return call_.gates ? send_to_gates(work, grad) : send_run(work, block.gate, grad);
      case Kind::norm: break;
    }
    // With u = z / |z| and m = f / |z|, the gradient is m·seed + (f' - m)·(seed·u)·u.
    work.lengths(value, inverse);
    work.norm_argument(value);
    dot(work, seed, along);
    for (Index v = 0; v < vectors; ++v) grad[v] = along[v] *= inverse[v];
    apply<true>(work.activation, value, grad, vectors);
    Vec sums{};
    work.each([&](Index v, Index, int n) {
      sums += first_lanes(n) ? grad[v] : Vec{};
      value[v] *= inverse[v];
      along[v] = (grad[v] - value[v] * along[v]) * inverse[v];
    });
    for (Index c = 0; c < block.size; ++c, seed += pixels)
      send(work, block.source + c, [&, z = work.channel(c)](Index v, Index i, int n) {
        return load_first(seed + i, n) * value[v] + z(i, n) * along[v];
      });
    return lane_sum(sums);
  }

  const BlockAct& call_;
  const BlockActGrads& grads_;
  const FlatPiece piece_;
  const Index channels_;
  real *sums_, *reached_;
};

}  // namespace

void block_act(const BlockAct& call, void* y, int threads) {
  const Pieces pieces(call.input, kPiece);
  const Index pixels = call.input.pixels;
  parallel_for(pieces.count(), threads, [&](int, Index p) {
    const FlatPiece piece = pieces[p];
    real* to = reals(y) + place(piece, 0, call.outputs, pixels);
    for (Index index = 0; index < call.block_count; ++index) {
      const Work work(call, piece, index);
      forward(work, piece.vectors(), to, pixels);
      to += work.outputs() * pixels;
    }
  });
}

void block_act_backward(const BlockAct& call, const BlockActGrads& grads, int threads) {
  const Pieces pieces(call.input, kPiece);
  const Index channels = call.input.channels, step = whole_lines(Backward::sums_size(call));
  real* sums = scratch_reals(pieces.count() * step);
  parallel_for(pieces.count(), threads,
               [&](int, Index p) { Backward(call, grads, pieces[p], sums + p * step).run(); });
  total(grads.input.scale, sums, channels, pieces.count(), step);
  total(grads.input.shift, sums + channels, channels, pieces.count(), step);
  total(grads.offset, sums + 2 * channels, call.block_count, pieces.count(), step);
}

}  // namespace sanain::SANAIN_VARIANT
