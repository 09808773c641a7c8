// A linear map of a plane that acts along each axis in turn, such as an interpolation or its
// transpose. Whole rows are first mixed along the depth and height, and then each is mapped along
// the width, by permuting vectors.
#pragma once

#include <numeric>

#include "bfloat16.h"
#include "parallel.h"

namespace sanain::SANAIN_VARIANT {

constexpr int kBlockRows = 4;  // that share each step along the width

struct Tap {
  Index to, from;
  real weight;
  real slope = 0;  // how fast the weight changes with some parameter
};

// The map along one axis, as a sparse matrix. Each output's taps keep their order.
class Taps {
 public:
  Taps() = default;

  Taps(const std::vector<Tap>& taps, Index inputs, Index outputs)
      : inputs_(inputs), starts_(outputs + 1), taps_(taps.size()) {
    for (const Tap& tap : taps) ++starts_[tap.to];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (auto tap = taps.rbegin(); tap != taps.rend(); ++tap) taps_[--starts_[tap->to]] = *tap;
  }

  Index inputs() const { return inputs_; }
  Index outputs() const { return Index(starts_.size()) - 1; }
  const Tap* begin(Index to) const { return taps_.data() + starts_[to]; }
  const Tap* end(Index to) const { return begin(to + 1); }

  Taps transposed() const {
    std::vector<Tap> taps = taps_;
    for (Tap& tap : taps) std::swap(tap.to, tap.from);
    return {taps, outputs(), inputs_};
  }

  // The same map, with only the taps that count.
  Taps pruned() const { return weighted_by(&Tap::weight); }
  // Its derivative with respect to the parameter.
  Taps derivative() const { return weighted_by(&Tap::slope); }

 private:
  Taps weighted_by(real Tap::*member) const {
    std::vector<Tap> taps;
    for (const Tap& tap : taps_)
      if (tap.*member != 0) taps.push_back({tap.to, tap.from, tap.*member});
    return {taps, inputs_, outputs()};
  }

  Index inputs_ = 0;
  std::vector<Index> starts_;
  std::vector<Tap> taps_;
};

// The distance between a block's rows of this width. A vector may be loaded from any element.
constexpr Index block_step(Index width) { return whole_lines(width + kLanes); }

// The map along the depth and height. Rows are counted over both.
struct RowMixer {
  Taps depth, height;

  Index rows() const { return depth.outputs() * height.outputs(); }

  // Calls body(input row, its tap along the depth, its tap along the height).
  template <typename Body>
  SANAIN_INLINE void for_taps(Index z, Index y, Body body) const {
    for (const Tap* a = depth.begin(z); a != depth.end(z); ++a)
      for (const Tap* b = height.begin(y); b != height.end(y); ++b)
        body(a->from * height.inputs() + b->from, *a, *b);
  }

  // Calls body(r, z, y) for the `count` rows from `first` on.
  template <typename Body>
  SANAIN_INLINE void for_rows(Index first, int count, Body body) const {
    Index z = first / height.outputs(), y = first % height.outputs();
    for (int r = 0; r < count; ++r) {
      body(r, z, y);
      if (++y == height.outputs()) y = 0, ++z;
    }
  }

  // Fills a block with `count` rows from `first` on, and then zeros.
  template <typename Stored>
  void mix(real* block, const Stored* plane, Index width, Index first, int count) const {
    const Index step = block_step(width);
    for_rows(first, count, [&](int r, Index z, Index y) {
      const auto run = [&](Index i, int n, auto constant) __attribute__((always_inline)) {
        constexpr int vectors = decltype(constant)::value;
        Vec sums[vectors] = {};
        for_taps(z, y, [&](Index row, const Tap& a, const Tap& b) __attribute__((always_inline)) {
          const Stored* const from = plane + row * width + i;
          SANAIN_UNROLL for (int v = 0; v < vectors; ++v)
            sums[v] += a.weight * b.weight * load_first(from + v * kLanes, n);
        });
        SANAIN_UNROLL for (int v = 0; v < vectors; ++v)
          store(block + r * step + i + v * kLanes, sums[v]);
      };
      Index i = 0;  // several vectors share each walk through the taps
      for (; i + 4 * kLanes <= width; i += 4 * kLanes)
        run(i, kLanes, std::integral_constant<int, 4>{});
      for (; i + 2 * kLanes <= width; i += 2 * kLanes)
        run(i, kLanes, std::integral_constant<int, 2>{});
      for_vectors(width - i, [&](Index j, int n) __attribute__((always_inline)) {
        run(i + j, n, std::integral_constant<int, 1>{});
      });
    });
    std::fill(block + count * step, block + kBlockRows * step, real(0));
  }
};

// The map along the width.
class ColumnMixer {
 public:
  ColumnMixer() = default;

  // Each term takes, for every lane that it can, the next tap within one vector of the input.
  explicit ColumnMixer(const Taps& taps)
      : step_(block_step(taps.inputs())), width_(taps.outputs()) {
    for (Index first = 0; first < width_; first += kLanes) {
      const int lanes = int(std::min<Index>(kLanes, width_ - first));
      const Tap* next[kLanes];
      for (int i = 0; i < lanes; ++i) next[i] = taps.begin(first + i);
      while (true) {
        Term term{{}, {}, taps.inputs()};
        for (int i = 0; i < lanes; ++i)
          if (next[i] != taps.end(first + i)) term.offset = std::min(term.offset, next[i]->from);
        if (term.offset == taps.inputs()) break;
        for (int i = 0; i < lanes; ++i)
          if (next[i] != taps.end(first + i) && next[i]->from < term.offset + kLanes) {
            term.lanes[i] = Lane(next[i]->from - term.offset);
            term.weights[i] = next[i]++->weight;
          }
        terms_.push_back(term);
      }
      ends_.push_back(terms_.size());
    }
  }

  // Calls emit(r, column, values, how many of them count) for each row of a block.
  template <typename Emit>
  SANAIN_INLINE void mix(const real* block, Emit emit) const {
    const Term* term = terms_.data();
    for_vectors(width_, [&](Index i, int n) {
      Vec sums[kBlockRows] = {};
      for (const Term* end = terms_.data() + ends_[i / kLanes]; term != end; ++term)
        SANAIN_UNROLL for (int r = 0; r < kBlockRows; ++r)
          sums[r] += term->weights * permute(load(block + r * step_ + term->offset), term->lanes);
      SANAIN_UNROLL for (int r = 0; r < kBlockRows; ++r) emit(r, i, sums[r], n);
    });
  }

  // Writes the result as another block.
  void mix_into(real* to, const real* block) const {
    const Index step = block_step(width_);
    mix(block, [=](int r, Index i, Vec values, int) { store(to + r * step + i, values); });
  }

 private:
  struct Term {
    Lanes lanes;
    Vec weights;
    Index offset;
  };

  Index step_ = 0, width_ = 0;
  std::vector<Term> terms_;
  std::vector<std::size_t> ends_;
};

// Calls body(first row, count) for each block of the rows [begin, end).
template <typename Body>
SANAIN_INLINE void for_blocks(Index begin, Index end, Body body) {
  for (; begin < end; begin += kBlockRows)
    body(begin, int(std::min<Index>(kBlockRows, end - begin)));
}

// Calls body(worker, plane, first row, count) for every block of every plane, in parallel.
template <typename Body>
void parallel_blocks(Index planes, Index rows, int threads, Body body) {
  constexpr Index kRun = 16 * kBlockRows;
  const Index runs = ceil_div(rows, kRun);
  parallel_for(planes * runs, threads, [&](int worker, Index item) {
    const Index plane = item / runs, begin = item % runs * kRun;
    for_blocks(begin, std::min(begin + kRun, rows),
               [&](Index first, int count) { body(worker, plane, first, count); });
  });
}

}  // namespace sanain::SANAIN_VARIANT
