// Reading x · scale + shift + residual, and sending a gradient back through it.
#pragma once

#include "../../api/scale_shift.h"
#include "parallel.h"

namespace sanain::SANAIN_VARIANT {

inline const real* reals(const void* data) { return static_cast<const real*>(data); }
inline real* reals(void* data) { return static_cast<real*>(data); }

inline real entry(const void* values, Index i, real otherwise) {
  return values ? reals(values)[i] : otherwise;
}

// A run of one sample's pixels.
struct FlatPiece {
  Index sample, start, length;

  Index vectors() const { return ceil_div(length, kLanes); }
};

// Cuts each sample into pieces of at most `longest` pixels.
class Pieces {
 public:
  Pieces(const ScaleShift& input, Index longest)
      : pixels_(input.pixels), longest_(longest), each_(ceil_div(pixels_, longest)),
        count_(input.batch * each_) {}

  Index count() const { return count_; }

  FlatPiece operator[](Index i) const {
    const Index start = i % each_ * longest_;
    return {i / each_, start, std::min(longest_, pixels_ - start)};
  }

 private:
  Index pixels_, longest_, each_, count_;
};

// Where a piece starts in one channel of an array [batch, channels, pixels].
inline Index place(const FlatPiece& piece, Index channel, Index channels, Index pixels) {
  return (piece.sample * channels + channel) * pixels + piece.start;
}

// One channel of a piece. Lanes past its end read as the shift.
struct Channel {
  Channel(const ScaleShift& input, const FlatPiece& piece, Index c)
      : at(place(piece, c, input.channels, input.pixels)), x(reals(input.x) + at),
        residual(input.residual ? reals(input.residual) + at : nullptr),
        scale(entry(input.scale, c, 1)), shift(entry(input.shift, c, 0)) {}

  SANAIN_INLINE Vec operator()(Index i, int n) const {
    const Vec z = load_first(x + i, n) * scale + shift;
    return residual ? z + load_first(residual + i, n) : z;
  }

  // Stores the gradients that follow from `grad`, or adds them, and adds to two running sums.
  SANAIN_INLINE void send_back(const ScaleShiftGrads& grads, Index i, int n, Vec grad, bool add,
                               Vec& scale_sum, Vec& shift_sum) const {
    if (n < kLanes) grad = first_lanes(n) ? grad : Vec{};
    const auto write = [&](real* to, Vec v) {
      store_first(to, add ? v + load_first(to, n) : v, n);
    };
    scale_sum += grad * load_first(x + i, n);
    shift_sum += grad;
    write(reals(grads.x) + at + i, grad * scale);
    if (grads.residual) write(reals(grads.residual) + at + i, grad);
  }

  Index at;
  const real *x, *residual;
  real scale, shift;
};

// Adds up the pieces' sums, [pieces, step], in an order that does not depend on the threads.
inline void total(void* result, const real* sums, Index count, Index pieces, Index step) {
  std::vector<double> totals(count);
  for (Index p = 0; p < pieces; ++p)
    for (Index i = 0; i < count; ++i) totals[i] += sums[p * step + i];
  std::copy(totals.begin(), totals.end(), reals(result));
}

}  // namespace sanain::SANAIN_VARIANT
