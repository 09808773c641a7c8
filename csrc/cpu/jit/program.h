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
  using Value = int;  // the number of the step that makes it
  static constexpr Value kZero = -1;

  enum class Op { load, constant, zero, add, subtract, multiply, multiply_add, store };

  // multiply_add is a · b + c. A load or constant happens only when its value is needed.
  struct Step {
    Op op;
    Value a = kZero, b = kZero, c = kZero;
    Index offset = 0;     // of an element in the source, the constants or the target
    Index slot_step = 0;  // a store's offset grows by this for each slot
  };

  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<float>& constants() const { return constants_; }

  Value load(Index offset) { return push({Op::load, kZero, kZero, kZero, offset}); }

  // Returns sum + factor · term.
  Value add(Value sum, double factor, Value term) {
    const auto is = [=](double number) { return std::abs(factor - number) < 1e-14; };
    if (is(0) || term == kZero) return sum;
    if (sum == kZero) return is(1) ? term : push({Op::multiply, term, constant(factor)});
    if (is(1) || is(-1)) return push({is(1) ? Op::add : Op::subtract, sum, term});
    return push({Op::multiply_add, term, constant(factor), sum});
  }

  void store(Value value, Index offset, Index slot_step = 0) {
    push({Op::store, value == kZero ? push({Op::zero}) : value, kZero, kZero, offset, slot_step});
  }

 private:
  Value push(const Step& step) {
    steps_.push_back(step);
    return Value(steps_.size()) - 1;
  }

  Value constant(double number) {
    const auto [entry, fresh] = known_.emplace(float(number), kZero);
    if (fresh) {
      entry->second = push({Op::constant, kZero, kZero, kZero, Index(constants_.size())});
      constants_.push_back(float(number));
    }
    return entry->second;
  }

  std::vector<Step> steps_;
  std::vector<float> constants_;
  std::map<float, Value> known_;
};

}  // namespace sanain::SANAIN_VARIANT
