// Symmetric downsampling of one plane: stride 2, with a window of 2 on even sizes, 3 on odd ones
// and 1 on a size of 1. The full-size plane is always scratch memory with kPoolSlack elements to
// spare, so whole vectors may run past the end of its rows.
#pragma once

#include <cmath>

#include "../../api/field_norm_act.h"
#include "bfloat16.h"

namespace sanain::SANAIN_VARIANT {

constexpr Index kPoolSlack = 2 * kLanes + 2;

class Pooling {
 public:
  Pooling(const Extent& size, Pool kind)
      : in_(size), out_(kind == Pool::none ? size : pooled_extent(size)), kind_(kind) {
    for (int a = 0; a < 3; ++a) window_[a] = size[a] == 1 ? 1 : 2 + size[a] % 2;
    for (Index z = 0; z < window_[0]; ++z)
      for (Index y = 0; y < window_[1]; ++y) rows_[row_count_++] = (z * in_[1] + y) * in_[2];
  }

  Index pooled_size() const { return volume(out_); }

  void forward(Map pooled, const real* plane) const {
    with_window([&](auto rows) {
      if (kind_ == Pool::avg)
        return reduce<rows>(pooled, plane, real(1) / volume(window_),
                            [](Vec a, Vec b) { return a + b; });
      reduce<rows>(pooled, plane, 1, [](Vec a, Vec b) { return ((b > a) | (b != b)) ? b : a; });
    });
  }

  // Only max pooling reads `plane`. As in torch, the first of equal values takes the gradient.
  void backward(real* plane_grad, Map pooled_grad, const real* plane) const {
    with_window([&](auto rows) {
      if constexpr (rows > 0)
        kind_ == Pool::avg ? spread_evenly<rows>(plane_grad, pooled_grad)
                           : send_to_winners<rows>(plane_grad, pooled_grad, plane);
      else
        kind_ == Pool::avg ? spread(plane_grad, pooled_grad)
                           : add_to_winners(plane_grad, pooled_grad, plane);
    });
  }

 private:
  // Windows of 2 do not overlap, so each element is written once.
  template <int Rows>
  void send_to_winners(real* plane_grad, Map pooled_grad, const real* plane) const {
    const Index width = out_[2];
    for_rows([=, rows = rows_](Index pooled, Index corner) {
      for_vectors(width, [&](Index x, int count) __attribute__((always_inline)) {
        Vec best = splat(-INFINITY);
        Lanes winner{};
        SANAIN_UNROLL for (int tap = 0; tap < 2 * Rows; ++tap) {
          const real* from = plane + corner + 2 * x + rows[tap / 2];
          const Vec a = load(from), b = load(from + kLanes);
          const Vec v = tap % 2 ? unzip<1>(a, b) : unzip<0>(a, b);
          const Lanes wins = (v > best) | (v != v);
          best = wins ? v : best, winner = wins ? Lanes{} + tap : winner;
        }
        const Vec grad = pooled_grad.load(pooled + x, count);
        SANAIN_UNROLL for (int r = 0; r < Rows; ++r) {
          const Vec even = winner == 2 * r ? grad : Vec{}, odd = winner == 2 * r + 1 ? grad : Vec{};
          real* to = plane_grad + corner + 2 * x + rows[r];
          store_first(to, zip<0>(even, odd), std::min(2 * count, kLanes));
          if (2 * count > kLanes) store_first(to + kLanes, zip<1>(even, odd), 2 * count - kLanes);
        }
      });
    });
  }

  void add_to_winners(real* plane_grad, Map pooled_grad, const real* plane) const {
    std::fill_n(plane_grad, volume(in_) + kPoolSlack, real(0));
    for_rows([&](Index pooled, Index corner) {
      for_vectors(out_[2], [&](Index x, int count) {
        const Index start = corner + 2 * x;
        Vec best = splat(-INFINITY);
        Lanes winner{};
        for (int r = 0; r < row_count_; ++r)
          for (int dx = 0; dx < window_[2]; ++dx) {
            const real* from = plane + start + rows_[r] + dx;
            const Vec v = unzip<0>(load(from), load(from + kLanes));
            const Lanes wins = (v > best) | (v != v);
            best = wins ? v : best, winner = wins ? Lanes{} + Lane(3 * r + dx) : winner;
          }
        const Vec grad = pooled_grad.load(pooled + x, count);
        for (int r = 0; r < row_count_; ++r)
          for (int dx = 0; dx < window_[2]; dx += 2) {
            const Lane tap = 3 * r + dx;
            const Vec even = winner == tap ? grad : Vec{};
            const Vec odd = dx == 0 ? (winner == tap + 1 ? grad : Vec{}) : Vec{};
            real* to = plane_grad + start + rows_[r] + dx;
            store(to, load(to) + zip<0>(even, odd));
            store(to + kLanes, load(to + kLanes) + zip<1>(even, odd));
          }
      });
    });
  }

  // Calls body(a constant): the rows of a window that is 2×2 or 2×2×2, and 0 for any other.
  template <typename Body>
  SANAIN_INLINE void with_window(Body body) const {
    if (window_[0] > 2 || window_[1] != 2 || window_[2] != 2)
      return body(std::integral_constant<int, 0>{});
    if (window_[0] == 1) return body(std::integral_constant<int, 2>{});
    body(std::integral_constant<int, 4>{});
  }

  // Calls body(start of a pooled row, start of its first row in the plane).
  template <typename Body>
  SANAIN_INLINE void for_rows(Body body) const {
    const Extent in = in_, out = out_;  // local copies need not be read again after each store
    for (Index z = 0; z < out[0]; ++z)
      for (Index y = 0; y < out[1]; ++y)
        body((z * out[1] + y) * out[2], 2 * (z * in[1] + y) * in[2]);
  }

  template <int Rows, typename Join>
  void reduce(Map pooled, const real* plane, real factor, Join join) const {
    const Index width = out_[2], window = Rows ? 2 : window_[2];
    const auto column = [join, rows = rows_, count = row_count_](const real* top) {
      Vec v = load(top);
      for (int r = 1; r < (Rows ? Rows : count); ++r) v = join(v, load(top + rows[r]));
      return v;
    };
    for_rows([&](Index row, Index corner) {
      for_vectors(width, [&](Index x, int count) __attribute__((always_inline)) {
        const real* from = plane + corner + 2 * x;
        const Vec a = column(from), b = column(from + kLanes);
        Vec v = unzip<0>(a, b);
        if (window > 1) v = join(v, unzip<1>(a, b));
        if (window > 2) v = join(v, unzip<0>(column(from + 2), column(from + 2 + kLanes)));
        pooled.store(row + x, v * factor, count);
      });
    });
  }

  // In these two, a store may run past the end of a row. The next row is written later, over it.
  template <int Rows>
  void spread_evenly(real* plane, Map pooled) const {
    const Extent in = in_, out = out_;
    for (Index z = 0; z < in[0]; ++z)
      for (Index y = 0; y < in[1]; ++y, plane += in[2]) {
        const Map row = pooled + (z / 2 * out[1] + y / 2) * out[2];
        for_vectors(out[2], [=](Index x, int count) __attribute__((always_inline)) {
          const Vec v = row.load(x, count) * (real(0.5) / Rows);
          store(plane + 2 * x, zip<0>(v, v));
          if (2 * count > kLanes) store(plane + 2 * x + kLanes, zip<1>(v, v));
        });
      }
  }

  void spread(real* plane, Map pooled) const {
    const real factor = real(1) / volume(window_);
    const auto first = [&](int a, Index i) { return std::max<Index>(i + 2 - window_[a], 0) / 2; };
    const auto last = [&](int a, Index i) { return std::min(i / 2, out_[a] - 1); };
    for (Index z = 0; z < in_[0]; ++z)
      for (Index y = 0; y < in_[1]; ++y, plane += in_[2]) {
        Index rows[4];
        int count = 0;
        for (Index pz = first(0, z); pz <= last(0, z); ++pz)
          for (Index py = first(1, y); py <= last(1, y); ++py)
            rows[count++] = (pz * out_[1] + py) * out_[2];
        Vec before{};
        for (Index x = 0; 2 * x < in_[2]; x += kLanes) {
          const int lanes = int(std::min<Index>(kLanes, out_[2] - x));
          Vec v = pooled.load(rows[0] + x, lanes);
          for (int r = 1; r < count; ++r) v += pooled.load(rows[r] + x, lanes);
          v *= factor;
          const Vec even = window_[2] == 3 ? v + slide(before, v) : v;
          store(plane + 2 * x, zip<0>(even, v));
          store(plane + 2 * x + kLanes, zip<1>(even, v));
          before = v;
        }
      }
  }

  Extent in_, out_, window_;
  Pool kind_;
  std::array<Index, 9> rows_{};  // a window's rows, from its first
  int row_count_ = 0;
};

}  // namespace sanain::SANAIN_VARIANT
