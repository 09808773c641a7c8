// A field's rows at a few vectors of pixels that follow each other, as a Program.
//
// Each tap is folded with its mirror images, and added to every stencil's sum. A row is stored as
// soon as its terms are there, so that few registers are needed at once. The last axis is folded
// last: a tap that is folded along the others can then slide in from the neighbouring vector, which
// is much cheaper than loads that straddle two cache lines.
#pragma once

#include <optional>

#include "../jit/program.h"
#include "layout.h"
#include "mirrors.h"

namespace sanain::SANAIN_VARIANT {

class RowProgram {
 public:
  struct Shape {
    Index chunk;
    int turn;  // of the stage's ring
    int vectors;
    int together;  // how many the code is written out for: all of them, or one in a loop
    int period;    // if not 0, each so many vectors hold whole rows
    bool paired;   // each two rows of a block share a line, as bfloat16
  };

  static void write(Program& program, const HarmonicForm& form, const StageLayout& layout,
                    const Shape& shape) {
    RowProgram writer(program, form, layout, shape);
    for (int first = 0, end; first < form.components(); first = end) {
      end = writer.end_of_irrep(first);
      program.repeat(shape.vectors / shape.together, [&] {
        for (int v = 0; v < shape.together; ++v)
          for (int component = first; component < end; ++component) {
            writer.filter(component, v);
            writer.store_rows(component, v);
          }
      });
    }
  }

 private:
  using Value = Program::Value;
  static_assert(Edges::kMostTaps == Program::kMasks);

  struct Row {
    Index offset, slot_step;
    int first_component, last_component;  // that it needs
    std::optional<Value> values[kTileVectors];
  };

  RowProgram(Program& program, const HarmonicForm& form, const StageLayout& layout,
             const Shape& shape)
      : program_(program), form_(form), layout_(layout), shape_(shape), mirrors_(form),
        filtered_(form.components() * mirrors_.stencils()) {
    const int each = shape.paired ? 2 : 1;
    Index start = 0;
    for (const auto& [products, count] : form.blocks) {
      for (Index r = 0; r < count; ++r)
        rows_.push_back({(start + r / each) * kTile, count / each * kTile, form.components(), 0, {}});
      start += block_lines(count, shape.chunk);
    }
    for (std::size_t r = 0; r < rows_.size(); ++r)
      for (const auto& [source, stencil, factor] : form.rows[r]) {
        Row& row = rows_[r];
        row.first_component =
            std::min(row.first_component, stencil < 0 ? rows_[source].first_component : source);
        row.last_component =
            std::max(row.last_component, stencil < 0 ? rows_[source].last_component : source);
      }
  }

  // The components from `first` on that rows join, or pairs of rows.
  int end_of_irrep(int first) const {
    int end = first + 1;
    for (int component = first; component < end; ++component)
      for (std::size_t r = 0; r < rows_.size(); ++r) {
        const Row &row = rows_[r], &mate = rows_[r ^ shape_.paired];
        if (row.first_component == component)
          end = std::max({end, row.last_component + 1, mate.last_component + 1});
      }
    return end;
  }

  // What no row reads is dropped by the compiler.
  void filter(int component, int v) {
    Value* const sums = &filtered_[component * mirrors_.stencils()];
    std::fill_n(sums, mirrors_.stencils(), Value{});
    mirrors_.for_orbits([&](const int* members, int size) {
      for (int i = 0; i < size; ++i)
        for (int j = 0; j < mirrors_.stencils(); ++j)
          if (std::max(mirrors_.parity(j), 0) == mirrors_.tap_parity(members[i]))
            sums[j] = program_.add(sums[j], form_.stencils[j * mirrors_.taps() + members[i]],
                                   folded(component, v, members[i], 0));
    });
  }

  // Returns a tap that is folded along the axes of `Mirrors` from `axis` on.
  Value folded(int component, int v, int tap, std::size_t axis) {
    const auto [entry, fresh] = known_.try_emplace({component, v, tap, int(axis)});
    Value& value = entry->second;
    if (!fresh) return value;
    if (axis == mirrors_.axes().size())
      return value = program_.load(component * layout_.channel_step() + v * kLanes +
                                   layout_.taps(shape_.turn)[tap]);
    const auto next = [&](int t) {
      const bool last_axis = axis == 0 && form_.shape[2] > 1;
      return last_axis ? sideways(component, v, t) : folded(component, v, t, axis + 1);
    };
    const int mirror = mirrors_.axes()[axis].mirror(tap);
    if (mirror == tap) return value = next(tap);
    const Value low = next(std::min(tap, mirror)), high = next(std::max(tap, mirror));
    return value = program_.add(high, tap < mirror ? 1 : -1, low);
  }

  // Returns a tap that is folded along all axes but the last, and is zero beyond a row's ends.
  Value sideways(int component, int v, int tap) {
    const int x = tap % int(form_.shape[2]), shift = x - int(form_.shape[2]) / 2;
    const auto [entry, fresh] = known_.try_emplace({component, v, tap, -1});
    Value& value = entry->second;
    if (!fresh) return value;
    const int beside = v + (shift < 0 ? -1 : 1);
    // Where a row ends with this vector, the mask clears whatever slides in.
    const bool ends = shape_.period && (v + (shift > 0)) % shape_.period == 0;
    const bool there = !ends && 0 <= beside && beside < shape_.together;
    if (kHasMasks && shift != 0 && (ends || there)) {
      const Value own = folded(component, v, tap - shift, 1);
      const Value other = there ? folded(component, beside, tap - shift, 1) : own;
      value = shift < 0 ? program_.slide(other, own, kLanes + shift)
                        : program_.slide(own, other, shift);
    } else {
      value = folded(component, v, tap, 1);
    }
    if (layout_.masks_tap(x)) value = program_.masked(value, v * Program::kMasks + x);
    return value;
  }

  void store_rows(int component, int v) {
    for (std::size_t r = 0; r < rows_.size(); ++r) {
      Row& row = rows_[r];
      if (row.last_component != component) continue;
      Value value;
      for (const auto& [source, stencil, factor] : form_.rows[r])
        value = program_.add(value, factor,
                             stencil < 0 ? *rows_[source].values[v]
                                         : filtered_[source * mirrors_.stencils() + stencil]);
      row.values[v] = value;
      if (shape_.paired) {
        if (!rows_[r ^ 1].values[v]) continue;
        value = program_.pair(*rows_[r & ~1].values[v], *rows_[r | 1].values[v]);
      }
      program_.store(value, row.offset + v * kLanes, row.slot_step);
    }
  }

  Program& program_;
  const HarmonicForm& form_;
  const StageLayout& layout_;
  const Shape shape_;
  const Mirrors mirrors_;
  std::map<std::array<int, 4>, Value> known_;  // by component, vector, tap and axis
  std::vector<Value> filtered_;                // [component][stencil]
  std::vector<Row> rows_;
};

}  // namespace sanain::SANAIN_VARIANT
