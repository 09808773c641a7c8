// A linear map of vectors as straight-line code, which x86.h compiles.
//
// A loop over a table of short sums spends most of its instructions on the table. Written out, the
// sums keep their terms in registers, and need neither branches nor indices.
#pragma once

#include <cmath>
#include <map>

#include "../simd/vec.h"

namespace sanain::SANAIN_VARIANT {

class Program {
 public:
  static constexpr int kNone = -1;
  static constexpr int kMasks = 8;  // of each vector

  // A step's result times a number, or zero. The multiply is put off, since a later sum often
  // takes it in for free.
  struct Value {
    int step = kNone;
    double scale = 1;
  };

  // The first three happen only when their value is needed. Those from `copy` on need AVX-512.
  enum class Op {
    load, constant, table,
    store, start_loop, end_loop,  // these have no value
    zero, add, subtract, multiply,
    multiply_add,  // a · b + c
    copy,
    slide,   // the lanes of b from `offset` on, and then those of a
    narrow,  // b and then a, as bfloat16
    permute  // the bfloat16 of b that a names
  };

  struct Step {
    Op op;
    int a = kNone, b = kNone, c = kNone;  // earlier steps
    Index offset = 0;                     // of an element in the source, the constants or the target
    Index slot_step = 0;                  // a store's offset grows by this for each slot
    int mask = kNone;                     // the result is zero in the lanes that this one lacks
  };

  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<float>& constants() const { return constants_; }

  Value load(Index offset) { return {push({Op::load, kNone, kNone, kNone, offset})}; }

  // Returns sum + factor · term.
  Value add(Value sum, double factor, Value term) {
    if (std::abs(factor) < 1e-14 || term.step == kNone) return sum;
    term.scale *= factor;
    if (sum.step == kNone) return term;
    if (leads(term.scale, sum.scale)) std::swap(sum, term);
    const double ratio = term.scale / sum.scale;
    if (is_one(std::abs(ratio)))
      return {push({ratio > 0 ? Op::add : Op::subtract, sum.step, term.step}), sum.scale};
    return {push({Op::multiply_add, term.step, constant(ratio), sum.step}), sum.scale};
  }

  // Returns the lanes of `first` from `lane` on, and then those of `second`.
  Value slide(Value first, Value second, int lane) {
    const int low = exact(first), high = exact(second);
    return {push({Op::slide, high, low, kNone, lane})};
  }

  // Clears the lanes that the function's mask of this number lacks.
  Value masked(Value value, int mask) {
    Step step = steps_[value.step];
    if (step.op != Op::add && step.op != Op::subtract && step.op != Op::slide)
      step = {Op::copy, kNone, value.step};
    step.mask = mask;
    return {push(step), value.scale};
  }

  // Rounds both to bfloat16, and puts them side by side in each lane.
  Value pair(Value low, Value high) {
    if (interleaving_ == kNone) {
      interleaving_ = push({Op::table, kNone, kNone, kNone, Index(constants_.size())});
      for (std::uint32_t lane = 0; lane < kLanes; ++lane) {
        const std::uint32_t both = lane | (lane + kLanes) << 16;
        std::memcpy(&constants_.emplace_back(), &both, sizeof(both));
      }
    }
    const int first = exact(low), second = exact(high);
    return {push({Op::permute, interleaving_, push({Op::narrow, second, first})})};
  }

  void store(Value value, Index offset, Index slot_step = 0) {
    push({Op::store, exact(value), kNone, kNone, offset, slot_step});
  }

  // Repeats what write() adds for so many vectors that follow each other, each with its own masks.
  // No value may be used on both sides of the loop's start or end.
  template <typename Write>
  void repeat(int vectors, Write write) {
    if (vectors == 1) return write();
    known_.clear(), interleaving_ = kNone;
    push({Op::start_loop, kNone, kNone, kNone, vectors});
    write();
    push({Op::end_loop, kNone, kNone, kNone, vectors});
    known_.clear(), interleaving_ = kNone;
  }

 private:
  static bool is_one(double number) { return std::abs(number - 1) < 1e-11; }

  // Which of two scales their sum should keep: 1, or else the larger, or else the positive one.
  static bool leads(double scale, double other) {
    if (is_one(scale) || is_one(other)) return !is_one(other);
    return is_one(std::abs(scale / other)) ? scale > other : std::abs(scale) > std::abs(other);
  }

  int push(const Step& step) {
    steps_.push_back(step);
    return int(steps_.size()) - 1;
  }

  // Returns a step that has the value itself.
  int exact(Value value) {
    if (value.step == kNone) return push({Op::zero});
    return is_one(value.scale) ? value.step : push({Op::multiply, value.step, constant(value.scale)});
  }

  int constant(double number) {
    const auto [entry, fresh] = known_.emplace(float(number), kNone);
    if (fresh) {
      entry->second = push({Op::constant, kNone, kNone, kNone, Index(constants_.size())});
      constants_.push_back(float(number));
    }
    return entry->second;
  }

  std::vector<Step> steps_;
  std::vector<float> constants_;
  std::map<float, int> known_;
  int interleaving_ = kNone;
};

}  // namespace sanain::SANAIN_VARIANT
