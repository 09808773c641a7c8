// fourier_act: x [batch, fields · size_in, pixels] to y [batch, fields · size_out, pixels]. A
// worker takes a piece of one field, a tile of pixels at a time. The tile's samples never leave
// its first-level cache, and the backward pass computes them again.
#include "../api/fourier_act.h"

#include "simd/functions.h"
#include "simd/matmul.h"
#include "simd/scale_shift.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr Index kPiece = 4096;
constexpr int kWide = 2;  // vectors in a tile
constexpr int kPixels = kWide * kLanes;

class Matrix {
 public:
  // Element (r, c) is values[r·row_step + c·column_step].
  Matrix(const void* values, Index rows, Index columns, Index row_step, Index column_step)
      : rows_(rows), columns_(columns), by_column_(rows * columns) {
    for (Index c = 0; c < columns; ++c)
      for (Index r = 0; r < rows; ++r)
        by_column_[c * rows + r] = reals(values)[r * row_step + c * column_step];
  }

  void times(Vec* to, const Vec* tile) const {
    const Product product{by_column_.data(), rows_, reals(tile), kPixels, reals(to), kPixels,
                          columns_, false};
    multiply<Vec, kWide, 1>(product, int(rows_));
  }

 private:
  Index rows_, columns_;
  std::vector<real> by_column_;
};

// Calls body(vector of the tile, first pixel, pixels), with a constant count in a whole tile.
template <typename Body>
SANAIN_INLINE void across(Index start, Index length, Body body) {
  if (start + kPixels <= length) {
    SANAIN_UNROLL for (int v = 0; v < kWide; ++v) body(v, start + v * kLanes, kLanes);
    return;
  }
  for (int v = 0; v < kWide; ++v) {
    const Index i = std::min(start + v * kLanes, length);
    body(v, i, int(std::min<Index>(kLanes, length - i)));
  }
}

// A piece of one field, and its worker's memory.
struct Task {
  FlatPiece piece;
  Index number;  // of the piece
  Index first_in, first_out;  // channels
  Vec* room;
};

class Fields {
 public:
  explicit Fields(const FourierAct& call)
      : pieces(call.input, kPiece), call_(call), count_(call.input.channels / call.size_in),
        to_samples_(call.to_samples, call.samples, call.size_in, call.size_in, 1) {}

  template <typename Body>
  void run(Vec* room, Index vectors, int threads, Body body) const {
    parallel_for(pieces.count() * count_, threads, [&](int worker, Index t) {
      const Index p = t / count_, field = t % count_;
      body(Task{pieces[p], p, field * call_.size_in, field * call_.size_out,
                room + worker * vectors});
    });
  }

  Index output_place(const Task& task) const {
    return place(task.piece, task.first_out, count_ * call_.size_out, call_.input.pixels);
  }

  // Leaves the field at a tile in `field`, and its samples in `samples`.
  void sample(const Task& task, Index start, Vec* field, Vec* samples) const {
    for (Index c = 0; c < call_.size_in; ++c) {
      const Channel z(call_.input, task.piece, task.first_in + c);
      across(start, task.piece.length, [&](int v, Index i, int n) {
        field[c * kWide + v] = z(i, n);
        __builtin_prefetch(z.x + i + 2 * kPixels);  // the hardware cannot follow so many rows
      });
    }
    to_samples_.times(samples, field);
  }

  const Pieces pieces;

 private:
  const FourierAct& call_;
  const Index count_;
  const Matrix to_samples_;
};

// Rounds up to whole cache lines.
Index padded(Index vectors) { return whole_lines(vectors * kLanes) / kLanes; }

}  // namespace

void fourier_act(const FourierAct& call, void* y, int threads) {
  const Fields fields(call);
  const Matrix back(call.from_samples, call.size_out, call.samples, call.samples, 1);
  const Index size = std::max(call.size_in, call.size_out);
  const Index each = padded((size + call.samples) * kWide);
  Vec* room = reinterpret_cast<Vec*>(scratch_reals(threads * each * kLanes));
  fields.run(room, each, threads, [&](const Task& task) {
    Vec *field = task.room, *samples = field + size * kWide;
    for (Index start = 0; start < task.piece.length; start += kPixels) {
      fields.sample(task, start, field, samples);
      apply<false>(call.activation, samples, nullptr, call.samples * kWide);
      back.times(field, samples);
      real* to = reals(y) + fields.output_place(task);
      for (Index c = 0; c < call.size_out; ++c, to += call.input.pixels)
        across(start, task.piece.length, [&](int v, Index i, int n) {
          store_first(to + i, field[c * kWide + v], n);
          __builtin_prefetch(to + i + 2 * kPixels, 1);
        });
    }
  });
}

void fourier_act_backward(const FourierAct& call, const void* y_grad, const ScaleShiftGrads& grads,
                          int threads) {
  const Fields fields(call);
  const Matrix to_samples(call.from_samples, call.samples, call.size_out, 1, call.samples);
  const Matrix back(call.to_samples, call.size_in, call.samples, 1, call.size_in);
  const Index size = std::max(call.size_in, call.size_out), channels = call.input.channels;
  const Index each = padded((size + 2 * call.samples) * kWide + 2 * call.size_in);
  const Index pieces = fields.pieces.count();
  real* memory = scratch_reals(threads * each * kLanes + pieces * 2 * channels);
  real* sums = memory + threads * each * kLanes;  // [pieces, scale and shift, channels]
  fields.run(reinterpret_cast<Vec*>(memory), each, threads, [&](const Task& task) {
    Vec *field = task.room, *samples = field + size * kWide;
    Vec *slopes = samples + call.samples * kWide, *running = slopes + call.samples * kWide;
    std::fill_n(running, 2 * call.size_in, Vec{});
    for (Index start = 0; start < task.piece.length; start += kPixels) {
      fields.sample(task, start, field, samples);
      const real* seed = reals(y_grad) + fields.output_place(task);
      for (Index c = 0; c < call.size_out; ++c, seed += call.input.pixels)
        across(start, task.piece.length, [&](int v, Index i, int n) {
          field[c * kWide + v] = load_first(seed + i, n);
          __builtin_prefetch(seed + i + 2 * kPixels);
        });
      to_samples.times(slopes, field);
      apply<true>(call.activation, samples, slopes, call.samples * kWide);
      back.times(field, slopes);
      for (Index c = 0; c < call.size_in; ++c) {
        const Channel z(call.input, task.piece, task.first_in + c);
        across(start, task.piece.length, [&](int v, Index i, int n) {
          z.send_back(grads, i, n, field[c * kWide + v], false, running[2 * c], running[2 * c + 1]);
          __builtin_prefetch(reals(grads.x) + z.at + i + 2 * kPixels, 1);
        });
      }
    }
    for (Index i = 0; i < 2 * call.size_in; ++i)
      sums[(2 * task.number + i % 2) * channels + task.first_in + i / 2] = lane_sum(running[i]);
  });
  total(grads.scale, sums, channels, pieces, 2 * channels);
  total(grads.shift, sums + channels, channels, pieces, 2 * channels);
}

}  // namespace sanain::SANAIN_VARIANT
