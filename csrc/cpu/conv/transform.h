// A change of one field's basis, at a tile of pixels.
#pragma once

#include "../../api/steerable_conv.h"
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
    std::map<Index, Program::Value> sources;
    sums_.for_sums([&](Index to, const SparseSums::Term* term, const SparseSums::Term* end) {
      Program::Value sum = Program::kZero;
      for (; term != end; ++term) {
        if (!sources.count(term->from)) sources[term->from] = program.load(term->from);
        sum = program.add(sum, term->factor, sources[term->from]);
      }
      program.store(sum, to);
    });
  }

  const SparseSums sums_;
  Code code_;
};

}  // namespace sanain::SANAIN_VARIANT
