// The sums over the batch that a norm needs, taken from each piece of a convolution's output while
// it is still in the cache. That saves the norm a pass over memory, forward and backward.
#pragma once

#include "../simd/activation.h"
#include "../simd/sums.h"
#include "layout.h"

namespace sanain::SANAIN_VARIANT {

class PieceSums {
 public:
  PieceSums(const ConvCall& call, const void* output, Index pieces)
      : call_(call), wanted_(call.sums), output_(output), fields_(call.groups * call.fields_out),
        size_(call.form->target_size), entries_(wanted_.first ? pieces * fields_ : 0) {}

  // Reads some fields of a piece that has just been written.
  void take(Index number, const Piece& piece, Index first, Index count) {
    if (entries_.empty()) return;
    with_stored(call_.halves, [&](auto stored) {
      using Stored = decltype(stored);
      for (Index field = first; field < first + count; ++field)
        entries_[number * fields_ + field] =
            wanted_.x ? gradients<Stored>(piece, field) : moments<Stored>(piece, field);
    });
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

  // Calls body(start, length) for the runs of memory that some channels of a piece fill.
  template <typename Body>
  SANAIN_INLINE void for_runs(const Piece& piece, Index channel, Index channels, Body body) const {
    const Index width = call_.size_out[2], area = call_.size_out[1] * width;
    const Index plane = call_.size_out[0] * area, image = fields_ * size_ * plane;
    Index slices = piece.count[1], length = piece.count[2] * width;
    if (length == area) length *= std::exchange(slices, 1);
    if (length == plane) length *= std::exchange(channels, 1);
    const Index start = channel * plane + piece.first[1] * area + piece.first[2] * width;
    for (Index n = piece.first[0]; n < piece.first[0] + piece.count[0]; ++n)
      for (Index c = 0; c < channels; ++c)
        for (Index z = 0; z < slices; ++z) body(start + n * image + c * plane + z * area, length);
  }

  // A piece is centred on its own first value, so that a large mean costs no precision.
  template <typename Stored>
  Entry moments(const Piece& piece, Index field) const {
    const Stored* const y = static_cast<const Stored*>(output_);
    const Index shifted = wanted_.shift_all ? size_ : 1;
    Entry entry;
    const auto sums_of = [&](Index channel, Index channels, bool centred) {
      VectorSums sums;
      for_runs(piece, channel, channels, [&](Index at, Index length) {
        if (centred && entry.centred == 0) entry.centre = load_first(y + at, 1)[0];
        if (centred) entry.centred += length;
        const real centre = centred ? entry.centre : 0;
        sums.add(length, [=](Index i, int n) __attribute__((always_inline)) {
          return Factors::squared(load_first(y + at + i, n) - centre, n);
        });
      });
      return sums.total();
    };
    entry.sums = sums_of(field * size_, shifted, true);
    if (shifted < size_) entry.sums.second += sums_of(field * size_ + 1, size_ - 1, false).second;
    return entry;
  }

  template <typename Stored>
  Entry gradients(const Piece& piece, Index field) const {
    const Stored *const grad = static_cast<const Stored*>(output_),
                        *const x = static_cast<const Stored*>(wanted_.x);
    const FieldLine line = FieldLine::of(wanted_.norm, field);
    VectorSums sums;
    with_activator(wanted_.norm.activation, [&](auto activate) {
      for_runs(piece, field * size_, size_, [&](Index at, Index length) {
        sums.add(length, [=](Index i, int n) __attribute__((always_inline)) {
          const Vec centred = load_first(x + at + i, n) - line.mean;
          const Vec seed = load_first(grad + at + i, n);
          return Factors{activate.grad(centred * line.scale + line.shift, seed), centred};
        });
      });
    });
    return {sums.total()};
  }

  const ConvCall& call_;
  const NormSums& wanted_;
  const void* const output_;
  const Index fields_, size_;
  std::vector<Entry> entries_;  // [piece][field]
};

}  // namespace sanain::SANAIN_VARIANT
