// A change of one field's basis, at a tile of pixels.
#pragma once

#include "../../api/steerable_conv.h"
#include "../jit/butterflies.h"
#include "../jit/x86.h"
#include "sums.h"

namespace sanain::SANAIN_VARIANT {

class Transform {
 public:
  enum Kind { kAnalyse = 1, kSynthesise, kToProducts };  // kToProducts: kSynthesise transposed

  // `to_step` is the distance between two results, and `from_step` that between two inputs.
  Transform(const HarmonicForm& form, Kind kind, Index to_step, Index from_step)
      : identity_(is_identity(form, kind)) {
    if (identity_) return;
    const auto sums = [&] { return sums_of(form, kind, to_step, from_step); };
    for (int whole = 0; whole < 2; ++whole)
      code_[whole] = compiled(*form.code, {kind, to_step, from_step, whole}, [&](Program& program) {
        program.repeat(whole ? kTileVectors : 1, [&] { write(program, sums()); });
      });
    if (!code_[0] || !code_[1]) sums_ = sums();
  }

  bool identity() const { return identity_; }

  template <int Vectors>
  SANAIN_INLINE void apply(real* to, const real* from) const {
    constexpr bool kWhole = Vectors == kTileVectors;
    if (!code_[kWhole]) return sums_.apply<Vectors>(to, from);
    for (int v = 0; v < (kWhole ? 1 : Vectors); ++v)
      (*code_[kWhole])(to + v * kLanes, from + v * kLanes);
  }

 private:
  static bool is_identity(const HarmonicForm& form, Kind kind) {
    const std::vector<double>& matrix = kind == kAnalyse ? form.analyse : form.synthesise;
    const std::size_t side = kind == kAnalyse ? form.source_size : form.target_size;
    for (std::size_t i = 0; i < matrix.size(); ++i)
      if (matrix[i] != (i % (side + 1) == 0)) return false;
    return matrix.size() == side * side;
  }

  static SparseSums sums_of(const HarmonicForm& form, Kind kind, Index to_step, Index from_step) {
    if (kind == kAnalyse)
      return {form.analyse, form.components(), form.source_size, false, to_step, from_step};
    if (kind == kSynthesise)
      return {form.synthesise, form.target_size, form.products(), false, to_step, from_step};
    return {form.synthesise, form.products(), form.target_size, true, to_step, from_step};
  }

  static void write(Program& program, const SparseSums& matrix) {
    std::map<Index, int> numbers;  // of the inputs
    std::vector<Program::Value> inputs;
    std::vector<Butterflies::Sum> sums;
    std::vector<Index> places;
    matrix.for_sums([&](Index to, const SparseSums::Term* term, const SparseSums::Term* end) {
      places.push_back(to), sums.emplace_back();
      for (; term != end; ++term) {
        if (numbers.emplace(term->from, inputs.size()).second)
          inputs.push_back(program.load(term->from));
        sums.back()[numbers[term->from]] = term->factor;
      }
    });
    Butterflies butterflies(program, inputs, std::move(sums));
    for (std::size_t i = 0; i < places.size(); ++i) program.store(butterflies.result(i), places[i]);
  }

  const bool identity_;
  SparseSums sums_;  // if there is no code
  Code code_[2];  // for one vector, and for a whole tile
};

}  // namespace sanain::SANAIN_VARIANT
