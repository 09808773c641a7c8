// Short weighted sums of runs of vectors: a sparse matrix, applied to a tile of pixels.
#pragma once

#include <cmath>

#include "../simd/matmul.h"

namespace sanain::SANAIN_VARIANT {

class SparseSums {
 public:
  struct Term {
    Index from;
    real factor;
  };

  SparseSums() = default;

  // `matrix` is [rows, columns] in row-major order, or with `transposed` [columns, rows].
  // `to_step` is the distance between two results, and `from_step` that between two inputs.
  SparseSums(const std::vector<double>& matrix, int rows, int columns, bool transposed,
             Index to_step, Index from_step) {
    for (int r = 0; r < rows; ++r) {
      for (int c = 0; c < columns; ++c) {
        const double value = matrix[transposed ? c * rows + r : r * columns + c];
        if (std::abs(value) > 1e-14) add_term(c * from_step, value);
      }
      end_sum(r * to_step);
    }
  }

  void add_term(Index from, double factor) { terms_.push_back({from, real(factor)}); }
  void end_sum(Index to) { sums_.push_back({to, Index(terms_.size())}); }

  // Calls body(where it goes, its first term, the end of its terms) for each sum.
  template <typename Body>
  void for_sums(Body body) const {
    const Term* term = terms_.data();
    for (const Sum& sum : sums_) {
      const Term* const end = terms_.data() + sum.end;
      body(sum.to, std::exchange(term, end), end);
    }
  }

  // The sums are taken in order, so a later one may read an earlier one.
  template <int Vectors>
  void apply(real* to, const real* from) const {
    const Term *const terms = terms_.data(), *term = terms;
    for (const Sum& sum : sums_) {
      const Term* const end = terms + sum.end;
      Vec values[Vectors] = {};
      for (; term != end; ++term) {
        const real* source = opaque(from + term->from);
        SANAIN_UNROLL for (int v = 0; v < Vectors; ++v)
          values[v] += term->factor * load(source + v * kLanes);
      }
      real* const target = opaque(to + sum.to);
      SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) store(target + v * kLanes, values[v]);
    }
  }

 private:
  struct Sum {
    Index to, end;
  };

  std::vector<Sum> sums_;
  std::vector<Term> terms_;
};

}  // namespace sanain::SANAIN_VARIANT
