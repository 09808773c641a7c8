// From a staged field to its rows, for one tile: by machine code, or else by loops.
//
// Input fields are taken a chunk at a time, so that a block's rows stay in the L1 cache while they
// are multiplied. A tile's rows are [block][field in the chunk][row][kTile].
#pragma once

#include "../jit/x86.h"
#include "rows_looped.h"
#include "rows_program.h"

namespace sanain::SANAIN_VARIANT {

class RowMaker {
 public:
  RowMaker(const ConvCall& call, const StageLayout& layout)
      : form_(*call.form), fields_(call.fields_in), chunk_(chunk_fields(call)),
        chunks_(ceil_div(fields_, chunk_)), halves_(rounds(call)), paired_(halves_ && can_pair(call)),
        period_(period_of(call, layout)), together_(together(call)) {
    for (const auto& [products, rows] : form_.blocks) lines_ += block_lines(rows, chunk_);
    if (compile(layout)) return;
    code_.clear(), paired_ = false;
    for (int turn = 0; turn < layout.turns(); ++turn)
      looped_.emplace_back(form_, layout, chunk_, turn);
  }

  // Whether products of bfloat16 pay. Rounding the rows in a pass of its own costs about as much as
  // 8 columns. Rounding them as they are made is free, but short blocks gain nothing.
  static bool rounds(const ConvCall& call) {
    const Index depth = call.fields_in * call.form->rows.size() / call.form->blocks.size();
    return call.half_products && depth >= 8 && (can_pair(call) || call.fields_out >= 16);
  }

  bool halves() const { return halves_; }
  // Whether each two rows of a block are made as one line of bfloat16 pairs.
  bool paired() const { return paired_; }
  Index chunk_fields() const { return chunk_; }
  Index chunks() const { return chunks_; }
  Index fields_in(Index chunk) const { return std::min(chunk_, fields_ - chunk * chunk_); }
  // The elements of a worker's tile: the chunk's rows, and then room to make them.
  Index rows_size() const { return lines_ * kTile; }
  Index size() const { return looped_.empty() ? rows_size() : looped_[0].size(); }

  // The calls of generated code that make a field's rows. Each takes vectors that follow each other.
  struct Runs {
    int count = 0, first[kTileVectors];
    const MachineCode* code[kTileVectors];
  };

  template <int Vectors>
  SANAIN_INLINE Runs runs_of(const Tile& tile) const {
    Runs runs;
    for (int v = 0, length; v < Vectors && !code_.empty(); v += length) {
      length = 1;
      while (v + length < Vectors && tile.turns[v + length] == tile.turns[v] &&
             tile.staged[v + length] == tile.staged[v] + length * kLanes)
        ++length;
      length -= length == 3;
      runs.first[runs.count] = v, runs.code[runs.count++] = code_[tile.turns[v]][length / 2].get();
    }
    return runs;
  }

  // `slot` is the field's number within its chunk.
  template <int Vectors>
  SANAIN_INLINE void make(real* rows, const real* staged_field, const Tile& tile, const Runs& runs,
                          Index slot) const {
    if (runs.count == 0) return make_looped<Vectors>(rows, staged_field, tile, slot);
    for (int i = 0; i < runs.count; ++i) {
      const int v = runs.first[i];
      (*runs.code[i])(rows + v * kLanes, staged_field + tile.staged[v], slot, tile.edges + v);
    }
  }

 private:
  static bool can_pair(const ConvCall& call) {
    const auto& blocks = call.form->blocks;
    return kHasMasks && !call.partner &&
           std::none_of(blocks.begin(), blocks.end(), [](auto b) { return std::get<1>(b) % 2; });
  }

  // How many vectors hold a whole number of rows, or 0. No tap then comes from outside them.
  static int period_of(const ConvCall& call, const StageLayout& layout) {
    const Index both = std::lcm<Index>(call.size_out[2], kLanes);
    return layout.masks() && call.dilation == 1 && kTile % both == 0 ? int(both / kLanes) : 0;
  }

  // For how many vectors the code is written out. With masks, their taps then slide in from each
  // other. A long program loops instead, or it would fit neither the registers nor the code's cache.
  int together(const ConvCall& call) const {
    const Index taps = volume(form_.shape), rows = form_.rows.size();
    if (!kHasMasks || taps == 1) return taps <= 27 && rows <= 100 ? kTileVectors : 1;
    if (call.stride[2] > 1 || call.dilation > 1 || form_.shape[2] == 1 || period_ == 1) return 1;
    return taps <= 25 || (taps <= 27 && rows <= 32) ? kTileVectors : 1;
  }

  bool compile(const StageLayout& layout) {
    code_.resize(layout.turns());
    for (int turn = 0; turn < layout.turns(); ++turn)
      for (int vectors = 1; vectors <= kTileVectors; vectors *= 2) {
        const int together = std::min(together_, vectors);
        const int period = period_ && together % period_ == 0 ? period_ : 0;
        // A Transform's key starts above 0.
        std::vector<Index> key{0, chunk_, layout.channel_step(), vectors, together, period, paired_};
        key.reserve(key.size() + layout.taps(turn).size() + form_.shape[2] + 1);
        key.insert(key.end(), layout.taps(turn).begin(), layout.taps(turn).end());
        for (int x = 0; x < form_.shape[2]; ++x) key.push_back(layout.masks_tap(x));
        code_[turn][vectors / 2] = compiled(*form_.code, std::move(key), [&](Program& program) {
          RowProgram::write(program, form_, layout,
                            {chunk_, turn, vectors, together, period, paired_});
        });
        if (!code_[turn][vectors / 2]) return false;
      }
    return true;
  }

  template <int Vectors>
  void make_looped(real* rows, const real* staged_field, const Tile& tile, Index slot) const {
    for (int v = 0, count; v < Vectors; v += count) {
      for (count = 1; v + count < Vectors && tile.turns[v + count] == tile.turns[v];) ++count;
      looped_[tile.turns[v]].filter(rows, staged_field, tile, v, count, slot);
    }
    looped_[0].add_up<Vectors>(rows, slot);
  }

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
  const Index fields_, chunk_, chunks_;
  const bool halves_;
  bool paired_;
  const int period_, together_;
  Index lines_ = 0;
  std::vector<std::array<Code, 3>> code_;  // for each turn: of one, two and four vectors
  std::vector<LoopedRows> looped_;         // for each turn, if there is no code
};

}  // namespace sanain::SANAIN_VARIANT
