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
        paired_(can_pair(call)), longest_(can_slide(call) ? kTileVectors : 1) {
    if (compile(layout)) return;
    code_.clear(), paired_ = false;
    for (int turn = 0; turn < layout.turns(); ++turn)
      looped_.emplace_back(form_, layout, chunk_, turn);
  }

  // Whether each two rows of a block are made as one line of bfloat16 pairs.
  bool paired() const { return paired_; }
  Index chunk_fields() const { return chunk_; }
  Index chunks() const { return ceil_div(fields_, chunk_); }
  Index fields_in(Index chunk) const { return std::min(chunk_, fields_ - chunk * chunk_); }
  // The elements of a worker's tile: the chunk's rows, and then room to make them.
  Index rows_size() const { return chunk_ * form_.rows.size() * kTile; }
  Index size() const { return looped_.empty() ? rows_size() : looped_[0].size(); }

  // `slot` is the field's number within its chunk.
  template <int Vectors>
  SANAIN_INLINE void make(real* rows, const real* staged_field, const Tile& tile, Index slot) const {
    if (code_.empty()) return make_looped<Vectors>(rows, staged_field, tile, slot);
    for (int v = 0, count; v < Vectors; v += count) {
      count = 1;
      while (count < longest_ && v + count < Vectors &&
             tile.staged[v + count] == tile.staged[v] + count * kLanes)
        ++count;
      count -= count == 3;
      (*code_[tile.turns[v]][count / 2])(rows + v * kLanes, staged_field + tile.staged[v], slot,
                                         tile.edges + v);
    }
  }

 private:
  static bool can_pair(const ConvCall& call) {
    const auto& blocks = call.form->blocks;
    return kHasMasks && call.half_products && !call.partner &&
           std::none_of(blocks.begin(), blocks.end(), [](auto b) { return std::get<1>(b) % 2; });
  }

  // In 3D and with larger stencils, the neighbours' taps would not fit the registers.
  static bool can_slide(const ConvCall& call) {
    const Extent& shape = call.form->shape;
    return kHasMasks && call.stride[2] == 1 && call.dilation == 1 && shape[2] > 1 &&
           volume(shape) <= 25;
  }

  bool compile(const StageLayout& layout) {
    code_.resize(layout.turns());
    for (int turn = 0; turn < layout.turns(); ++turn)
      for (int vectors = 1; vectors <= longest_; vectors *= 2) {
        // A Transform's key starts above 0.
        std::vector<Index> key{0, chunk_, layout.channel_step(), vectors, paired_};
        key.insert(key.end(), layout.taps(turn).begin(), layout.taps(turn).end());
        for (int x = 0; x < form_.shape[2]; ++x) key.push_back(layout.masks_tap(x));
        code_[turn][vectors / 2] = compiled(*form_.code, std::move(key), [&](Program& program) {
          RowProgram::write(program, form_, layout, {chunk_, turn, vectors, paired_});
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
  const Index fields_, chunk_;
  bool paired_;
  const int longest_;                      // the most vectors that one function takes
  std::vector<std::array<Code, 3>> code_;  // for each turn: of one, two and four vectors
  std::vector<LoopedRows> looped_;         // for each turn, if there is no code
};

}  // namespace sanain::SANAIN_VARIANT
