// From a staged field to its rows, for one tile: by machine code, or else by loops.
//
// Input fields are taken a chunk at a time, so that a block's rows stay in the L1 cache while they
// are multiplied. A tile's rows are [block][field in the chunk][row][kTile].
#pragma once

#include <optional>

#include "../jit/x86.h"
#include "rows_looped.h"
#include "rows_program.h"

namespace sanain::SANAIN_VARIANT {

class RowMaker {
 public:
  RowMaker(const ConvCall& call, const StageLayout& layout)
      : form_(*call.form), fields_(call.fields_in), chunk_(chunk_fields(call)) {
    std::vector<Index> key{0, chunk_, layout.channel_step()};  // a Transform's key starts above 0
    key.insert(key.end(), layout.taps().begin(), layout.taps().end());
    code_ = compiled(*form_.code, key,
                     [&](Program& program) { RowProgram::write(program, form_, layout, chunk_); });
    if (!code_) looped_.emplace(form_, layout, chunk_);
  }

  Index chunk_fields() const { return chunk_; }
  Index chunks() const { return ceil_div(fields_, chunk_); }
  Index fields_in(Index chunk) const { return std::min(chunk_, fields_ - chunk * chunk_); }
  // The elements of a worker's tile: the chunk's rows, and then room to make them.
  Index rows_size() const { return chunk_ * form_.rows.size() * kTile; }
  Index size() const { return looped_ ? looped_->size() : rows_size(); }
  // How often `make` calls between() in a whole tile. The caller prefetches there.
  Index pauses() const { return looped_ ? form_.components() : kTileVectors; }

  // `slot` is the field's number within its chunk.
  template <int Vectors, typename Between>
  SANAIN_INLINE void make(real* tile, const real* staged_field, const Index* spans, Index slot,
                          Between& between) const {
    if (looped_) return looped_->make<Vectors>(tile, staged_field, spans, slot, between);
    for (int v = 0; v < Vectors; ++v) {
      between();
      (*code_)(tile + v * kLanes, staged_field + spans[v], slot);
    }
  }

 private:
  static Index chunk_fields(const ConvCall& call) {
    constexpr Index kInL1 = (16 << 10) / (kTile * sizeof(real)), kInL2 = 10 * kInL1;
    int longest = 1;
    for (const auto& [products, rows] : call.form->blocks) longest = std::max(longest, rows);
    Index most = std::min<Index>(kInL1 / longest, kInL2 / call.form->rows.size());
    // With few columns a row is used only a few times, so all of a chunk's rows should fit L1.
    const Index all_in_l1 = 3 * kInL1 / 2 / call.form->rows.size();
    const bool narrow = call.fields_out * call.form->products() <= 2 * kInL1;
    if (narrow && all_in_l1 >= 2 && !call.partner) most = std::min(most, all_in_l1);
    return ceil_div(call.fields_in, ceil_div(call.fields_in, std::max<Index>(most, 1)));
  }

  const HarmonicForm& form_;
  const Index fields_, chunk_;
  Code code_;
  std::optional<LoopedRows> looped_;
};

}  // namespace sanain::SANAIN_VARIANT
