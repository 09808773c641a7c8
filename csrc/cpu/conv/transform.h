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
      : sums_(kind == kAnalyse ? SparseSums(form.analyse, form.components(), form.source_size,
                                            false, to_step, from_step)
              : kind == kSynthesise ? SparseSums(form.synthesise, form.target_size,
                                                 form.products(), false, to_step, from_step)
                                    : SparseSums(form.synthesise, form.products(),
                                                 form.target_size, true, to_step, from_step)) {
    if (!identity())
      code_ = compiled(*form.code, {kind, to_step, from_step}, [&](Program& p) { write(p); });
  }

  bool identity() const { return sums_.identity(); }

  template <int Vectors>
  SANAIN_INLINE void apply(real* to, const real* from) const {
    if (!code_) return sums_.apply<Vectors>(to, from);
    for (int v = 0; v < Vectors; ++v) (*code_)(to + v * kLanes, from + v * kLanes);
  }

 private:
  void write(Program& program) const {
    std::map<Index, int> numbers;  // of the inputs
    std::vector<Program::Value> inputs;
    std::vector<Butterflies::Sum> sums;
    std::vector<Index> places;
    sums_.for_sums([&](Index to, const SparseSums::Term* term, const SparseSums::Term* end) {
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

  const SparseSums sums_;
  Code code_;
};

}  // namespace sanain::SANAIN_VARIANT
