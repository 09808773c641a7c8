// Each stencil is even or odd along every axis. So the taps are first folded into sums and
// differences of mirrored pairs, and a stencil reads only the quarter (in 3D the eighth) that has
// its parities. Folding leaves the sums in the first half of each axis, and the differences in the
// second.
#pragma once

#include <cmath>
#include <stdexcept>

#include "../../api/steerable_conv.h"
#include "../simd/vec.h"

namespace sanain::SANAIN_VARIANT {

class Mirrors {
 public:
  static constexpr int kCentre = -1;  // the parity of a stencil that is the centre tap alone

  // An axis with more than one tap. They are listed last first, and bit a of a parity is axis a's.
  struct Axis {
    int size, step;

    int mirror(int tap) const { return tap + (size - 1 - 2 * (tap / step % size)) * step; }
  };

  explicit Mirrors(const HarmonicForm& form) : tap_parities_(volume(form.shape)) {
    for (int a = 2, step = 1; a >= 0; step *= int(form.shape[a--]))
      if (form.shape[a] > 1) axes_.push_back({int(form.shape[a]), step});
    for (int tap = 0; tap < taps(); ++tap)
      for (size_t a = 0; a < axes_.size(); ++a)
        tap_parities_[tap] |= (axes_[a].mirror(tap) < tap) << a;
    for (size_t j = 0; j < form.stencils.size(); j += taps())
      parities_.push_back(parity_of(&form.stencils[j]));
  }

  const std::vector<Axis>& axes() const { return axes_; }
  int taps() const { return int(tap_parities_.size()); }
  int stencils() const { return int(parities_.size()); }
  int parity(int stencil) const { return parities_[stencil]; }
  int tap_parity(int tap) const { return tap_parities_[tap]; }

  // Calls body(members, how many) for each tap and its mirror images. Each bit of a member's number
  // stands for one mirror.
  template <typename Body>
  void for_orbits(Body body) const {
    for (int tap = 0; tap < taps(); ++tap) {
      if (tap_parities_[tap]) continue;
      int members[8] = {tap}, size = 1;
      for (const Axis& axis : axes_) {
        if (axis.mirror(tap) == tap) continue;
        for (int i = 0; i < size; ++i) members[size + i] = axis.mirror(members[i]);
        size *= 2;
      }
      body(members, size);
    }
  }

 private:
  int parity_of(const double* values) const {
    const auto smaller = [](double a, double b) { return std::abs(a) < std::abs(b); };
    const int peak = int(std::max_element(values, values + taps(), smaller) - values);
    if (2 * peak + 1 == taps() && values[peak] == 1 &&
        std::count(values, values + taps(), 0.0) == taps() - 1 &&
        !std::count(parities_.begin(), parities_.end(), kCentre))
      return kCentre;
    int parity = 0;
    for (size_t a = 0; a < axes_.size(); ++a) {
      const bool odd = values[peak] * values[axes_[a].mirror(peak)] < 0;
      parity |= odd << a;
      for (int tap = 0; tap < taps(); ++tap)
        if (std::abs(values[tap] - (odd ? -1 : 1) * values[axes_[a].mirror(tap)]) > 1e-9)
          throw std::invalid_argument("a stencil is neither even nor odd along an axis");
    }
    return parity;
  }

  std::vector<Axis> axes_;
  std::vector<int> tap_parities_;  // set along the axes where folding leaves a difference
  std::vector<int> parities_;      // of each stencil
};

}  // namespace sanain::SANAIN_VARIANT
