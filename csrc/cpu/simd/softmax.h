// The softmax of a run of numbers.
#pragma once

#include "functions.h"

namespace sanain::SANAIN_VARIANT {

class Softmax {
 public:
  // logits(offset, count) gives one vector of the run.
  template <typename Logits>
  Softmax(Index length, Logits logits) {
    Vec peaks = splat(-INFINITY), totals{};
    for_vectors(length, [&](Index i, int n) {
      const Vec v = logits(i, n);
      peaks = (first_lanes(n) & (v > peaks)) ? v : peaks;
    });
    for (int lane = 0; lane < kLanes; ++lane) peak_ = std::max(peak_, peaks[lane]);
    for_vectors(length, [&](Index i, int n) {
      totals += first_lanes(n) ? exp_negative(logits(i, n) - peak_) : Vec{};
    });
    total_ = lane_sum(totals);
  }

  // log Σ exp(logits)
  double log_total() const { return peak_ == INFINITY ? peak_ : peak_ + std::log(total_); }
  double minus_log_share(real logit) const { return std::log(total_) - (double(logit) - peak_); }
  SANAIN_INLINE Vec shares(Vec logits) const { return exp_negative(logits - peak_) / real(total_); }

 private:
  real peak_ = -INFINITY;
  double total_;
};

inline Softmax softmax_of(const real* logits, Index length) {
  return {length, [=](Index i, int n) { return load_first(logits + i, n); }};
}

}  // namespace sanain::SANAIN_VARIANT
