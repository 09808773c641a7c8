// A field's rows at one vector of pixels, as a Program.
//
// Each tap is read together with its mirror images, folded, and added to every stencil's sum. A row
// is stored as soon as its terms are there, so that few registers are needed at once.
#pragma once

#include "../jit/program.h"
#include "layout.h"
#include "mirrors.h"

namespace sanain::SANAIN_VARIANT {

class RowProgram {
 public:
  static void write(Program& program, const HarmonicForm& form, const StageLayout& layout,
                    Index chunk) {
    RowProgram writer(program, form, layout, chunk);
    for (int component = 0; component < form.components(); ++component) {
      writer.filter(component);
      writer.store_rows(component);
    }
  }

 private:
  using Value = Program::Value;

  struct Row {
    Index offset, slot_step;
    int last_component;  // that it needs
    Value value = Program::kZero;
  };

  RowProgram(Program& program, const HarmonicForm& form, const StageLayout& layout, Index chunk)
      : program_(program), form_(form), layout_(layout), mirrors_(form),
        filtered_(form.components() * mirrors_.stencils(), Program::kZero) {
    for (const auto& [products, count] : form.blocks)
      for (Index first = rows_.size(), r = 0; r < count; ++r)
        rows_.push_back({(first * chunk + r) * kTile, count * kTile, 0});
    for (std::size_t r = 0; r < rows_.size(); ++r)
      for (const auto& [source, stencil, factor] : form.rows[r])
        rows_[r].last_component =
            std::max(rows_[r].last_component, stencil < 0 ? rows_[source].last_component : source);
  }

  // What no row reads is dropped by the compiler.
  void filter(int component) {
    Value* const sums = &filtered_[component * mirrors_.stencils()];
    mirrors_.for_orbits([&](const int* members, int size) {
      Value taps[8];
      for (int i = 0; i < size; ++i)
        taps[i] = program_.load(component * layout_.channel_step() + layout_.taps()[members[i]]);
      for (int step = 1; step < size; step *= 2)
        for (int i = 0; i < size; ++i) {
          if (i & step) continue;
          const Value low = taps[i], high = taps[i + step];
          taps[i] = program_.add(high, 1, low), taps[i + step] = program_.add(high, -1, low);
        }
      for (int i = 0; i < size; ++i)
        for (int j = 0; j < mirrors_.stencils(); ++j)
          if (std::max(mirrors_.parity(j), 0) == mirrors_.tap_parity(members[i]))
            sums[j] =
                program_.add(sums[j], form_.stencils[j * mirrors_.taps() + members[i]], taps[i]);
    });
  }

  void store_rows(int component) {
    for (std::size_t r = 0; r < rows_.size(); ++r) {
      Row& row = rows_[r];
      if (row.last_component != component) continue;
      for (const auto& [source, stencil, factor] : form_.rows[r])
        row.value = program_.add(
            row.value, factor,
            stencil < 0 ? rows_[source].value : filtered_[source * mirrors_.stencils() + stencil]);
      program_.store(row.value, row.offset, row.slot_step);
    }
  }

  Program& program_;
  const HarmonicForm& form_;
  const StageLayout& layout_;
  const Mirrors mirrors_;
  std::vector<Value> filtered_;  // [component][stencil]
  std::vector<Row> rows_;
};

}  // namespace sanain::SANAIN_VARIANT
