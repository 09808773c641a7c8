// Small matrix products that keep a block of the result in registers.
#pragma once

#include "vec.h"

namespace sanain::SANAIN_VARIANT {

// The convolution works on tiles of this many pixels, or of fewer at the end of a piece.
constexpr int kTileVectors = kRegisters / 8;
constexpr int kTile = kTileVectors * kLanes;

// c[r][:] = Σ_k a[r·RowStep + k·a_step] · b[k][:], or += with `accumulate`.
struct Product {
  const real* a;
  Index a_step;
  const real* b;
  Index b_step;
  real* c;
  Index c_step;
  Index depth;
  bool accumulate;
  Index a_ahead = 0;  // with a RowStep of 1, what lies this far beyond `a` is prefetched
};

struct PlainProducts {
  template <typename V>
  static SANAIN_INLINE V add(V sum, const real* a, V b) {
    return sum + *a * b;
  }
};

template <typename V, int Vectors, int RowStep, typename Products, int Rows>
void multiply_block(const Product& p, Index first_row) {
  constexpr int lanes = sizeof(V) / sizeof(real);
  const real *a = p.a + first_row * RowStep, *b = p.b;
  const Index a_step = p.a_step, b_step = p.b_step, c_step = p.c_step;
  const Index ahead = p.a_ahead;
  if (RowStep > 1)
    SANAIN_UNROLL for (int r = 0; r < Rows; ++r)
      SANAIN_UNROLL for (int v = 0; v < Vectors * lanes; v += 64 / sizeof(real))
        __builtin_prefetch(p.c + (first_row + r) * c_step + v);
  V sums[Rows][Vectors] = {};
  for (const real* const end = b + p.depth * b_step; b != end; a += a_step, b += b_step) {
    if (RowStep == 1) __builtin_prefetch(a + ahead);
    V row[Vectors];
    SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) row[v] = load<V>(b + v * lanes);
    SANAIN_UNROLL for (int r = 0; r < Rows; ++r)
      SANAIN_UNROLL for (int v = 0; v < Vectors; ++v)
        sums[r][v] = Products::add(sums[r][v], a + r * RowStep, row[v]);
  }
  real* c = p.c + first_row * c_step;
  if (p.accumulate) {
    SANAIN_UNROLL for (int r = 0; r < Rows; ++r, c += c_step)
      SANAIN_UNROLL for (int v = 0; v < Vectors; ++v)
        store(c + v * lanes, sums[r][v] + load<V>(c + v * lanes));
  } else {
    SANAIN_UNROLL for (int r = 0; r < Rows; ++r, c += c_step)
      SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) store(c + v * lanes, sums[r][v]);
  }
}

template <typename V, int Vectors, int RowStep, typename Products, int... R>
SANAIN_INLINE void multiply(const Product& p, int rows, std::integer_sequence<int, R...>) {
  static constexpr void (*blocks[])(const Product&, Index) = {
      multiply_block<V, Vectors, RowStep, Products, R + 1>...};
  constexpr int most = sizeof...(R);
  for (int done = 0; done < rows;) {
    const int left = rows - done;  // the last two blocks share evenly, since thin ones are slow
    const int count = left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
    blocks[count - 1](p, done);
    done += count;
  }
}

// Computes `rows` rows of the product, each `Vectors` vectors wide.
template <typename V, int Vectors, int RowStep, typename Products = PlainProducts>
SANAIN_INLINE void multiply(const Product& p, int rows) {
  constexpr int most = std::min(12, kRegisters * 3 / 4 / Vectors);
  multiply<V, Vectors, RowStep, Products>(p, rows, std::make_integer_sequence<int, most>{});
}

}  // namespace sanain::SANAIN_VARIANT
