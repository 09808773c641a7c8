// The two sums that a norm takes over a field: Σ a and Σ a · b.
#pragma once

#include "vec.h"

namespace sanain::SANAIN_VARIANT {

struct Sums {
  double first = 0, second = 0;

  void operator+=(const Sums& other) { first += other.first, second += other.second; }

  // From Σ v and Σ v², returns the same of v + offset, where `count` of the values move.
  Sums moved(double offset, Index count) const {
    if (offset == 0) return *this;
    return {first + count * offset, second + offset * (2 * first + count * offset)};
  }

  // From Σ v and Σ v² about `centre`. `shifted` of all the `values` have a share in the mean.
  void write_moments(real& mean, real& variance, real centre, Index shifted, Index values) const {
    const double offset = first / shifted, spread = (second - offset * first) / values;
    mean = real(centre + offset), variance = real(spread < 0 ? 0 : spread);
  }
};

struct Factors {
  Vec a, b;

  static SANAIN_INLINE Factors squared(Vec v, int count) {
    return {count == kLanes ? v : (first_lanes(count) ? v : Vec{}), v};
  }
};

// Sums in `real` over a few thousand values at a time, and then in double.
class VectorSums {
 public:
  // factors(offset, count) gives those of one vector of a run. Its `a` is 0 past the count.
  template <typename Body>
  SANAIN_INLINE void add(Index length, Body factors) {
    for (Index i = 0; i < length;) {
      const Index end = std::min(length, i + kMost);
      Vec first[kWays] = {}, second[kWays] = {};
      const auto one = [&](int way, Index at, int count) __attribute__((always_inline)) {
        const Factors found = factors(at, count);
        first[way] += found.a, second[way] += found.a * found.b;
      };
      held_ += end - i;
      for (; i + kWays * kLanes <= end; i += kWays * kLanes)
        SANAIN_UNROLL for (int way = 0; way < kWays; ++way) one(way, i + way * kLanes, kLanes);
      for (; i < end; i += kLanes) one(0, i, int(std::min<Index>(kLanes, end - i)));
      SANAIN_UNROLL for (int way = 0; way < kWays; ++way)
        first_ += first[way], second_ += second[way];
      if (held_ >= kMost) total();
    }
  }

  SANAIN_INLINE Sums total() {
    total_ += {lane_sum(first_), lane_sum(second_)};
    first_ = second_ = Vec{}, held_ = 0;
    return total_;
  }

 private:
  static constexpr int kWays = 4;
  static constexpr Index kMost = 2048;

  Vec first_{}, second_{};
  Index held_ = 0;
  Sums total_;
};

}  // namespace sanain::SANAIN_VARIANT
