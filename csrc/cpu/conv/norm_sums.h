// The sums over the batch that a norm needs, taken from a convolution's output while it is still in
// registers. That saves the norm a pass over memory, forward and backward.
//
// A worker sums a piece lane by lane, and the pieces are added up in double.
#pragma once

#include "../simd/activation.h"
#include "../simd/sums.h"
#include "layout.h"

namespace sanain::SANAIN_VARIANT {

// One field's sums over the tiles of a piece so far.
struct RunningSums {
  Vec first, second;
  // Of the moments. It is the piece's own first value, so that a large mean costs no precision.
  real centre;
  bool started;
};

// One field's sums over a tile. Each vector has its own, so that they do not wait for each other.
template <int Vectors>
struct TileSums {
  Vec first[Vectors] = {}, second[Vectors] = {};

  SANAIN_INLINE void add_to(RunningSums& running) {
    SANAIN_UNROLL for (int v = 1; v < Vectors; ++v) first[0] += first[v], second[0] += second[v];
    running.first += first[0], running.second += second[0];
  }
};

class PieceSums {
 public:
  PieceSums(const ConvCall& call, Index pieces)
      : call_(call), wanted_(call.sums), fields_(call.groups * call.fields_out),
        size_(call.form->target_size), entries_(wanted_.first ? pieces * fields_ : 0) {}

  // Takes the sums of some fields of a finished piece, and clears them for the next.
  void take(Index number, const Piece& piece, RunningSums* running, Index first, Index count) {
    if (entries_.empty()) return;
    const Index centred = volume(piece.count) * call_.size_out[2] * (wanted_.shift_all ? size_ : 1);
    for (Index f = 0; f < count; ++f) {
      const RunningSums found = std::exchange(running[f], RunningSums{});
      Vec both = pair_sums(found.first, found.second);
      SANAIN_UNROLL for (int lanes = kLanes; lanes > 2; lanes /= 2) both = pair_sums(both, both);
      entries_[number * fields_ + first + f] = {{both[0], both[1]}, found.centre, centred};
    }
  }

  // Adds up the pieces, in an order that does not depend on the threads.
  void finish() const {
    if (entries_.empty()) return;
    std::vector<Sums> totals(fields_);
    for (std::size_t i = 0; i < entries_.size(); i += fields_)
      for (Index f = 0; f < fields_; ++f) {
        const Entry& entry = entries_[i + f];
        totals[f] += entry.sums.moved(double(entry.centre) - entries_[f].centre, entry.centred);
      }
    real *const first = static_cast<real*>(wanted_.first),
                *const second = static_cast<real*>(wanted_.second);
    const Index pixels = call_.batch * volume(call_.size_out);
    for (Index f = 0; f < fields_; ++f)
      if (wanted_.x) {
        first[f] = real(totals[f].second * inverse_spread(wanted_.norm, f));
        second[f] = real(totals[f].first);
      } else {
        totals[f].write_moments(first[f], second[f], entries_[f].centre,
                                pixels * (wanted_.shift_all ? size_ : 1), pixels * size_);
      }
  }

 private:
  struct Entry {
    Sums sums;
    real centre = 0;
    Index centred = 0;  // how many values had the centre taken from them
  };

  const ConvCall& call_;
  const NormSums& wanted_;
  const Index fields_, size_;
  std::vector<Entry> entries_;  // [piece][field]
};

}  // namespace sanain::SANAIN_VARIANT
