// One slab of output fields at one tile of pixels: its sums, its output and its weights' gradient.
#pragma once

#include "output.h"
#include "stage.h"
#include "weights.h"

namespace sanain::SANAIN_VARIANT {

// A worker's memory.
struct Workspace {
  real* stage;
  real* rows;
  real* paired_rows;  // for half products: each lane holds two pixels
  real* sums;         // [column][kTile]
  real* partner;      // [pixel][column], or like `sums` if the gradient is taken by dots
  real* field;        // [channel][kTile]
  real* unpooled;     // a piece of a slab's output
};

class Slab {
 public:
  // With `dots`, the gradient is taken by Matrices::add_tile_dots.
  Slab(const ConvCall& call, const StageLayout& layout, const RowMaker& rows, Index fields,
       bool dots)
      : call_(call), rows_(rows), fields_(fields), dots_(dots), size_(call.form->target_size),
        columns_(call.form->products() * fields), plane_(volume(call.size_out)),
        field_step_(call.form->components() * layout.channel_step()),
        // A panel is read in whole vectors, which may run past the last column. The odd number
        // of vectors spreads the pixels over the cache's sets.
        padded_columns_((ceil_div(columns_ + kLanes, kLanes) | 1) * kLanes),
        weights_(call, rows, fields, 1), grads_(call, rows, fields, dots ? 1 : kLanes),
        output_(call, fields),
        to_products_(*call.form, Transform::kToProducts, fields * kTile, kTile),
        prologue_(call.partner_prologue, call.groups * call.fields_out) {}

  const Matrices& weights() const { return weights_; }
  const Matrices& grads() const { return grads_; }
  Index sums_size() const { return padded_columns_ * kTile; }

  // `first` is the slab's first field in the output.
  template <int Vectors>
  void run(const Workspace& w, const Tile& tile, const real* packed, real* grad,
           const Target& target, Index first) const {
    if (call_.partner) read_partner<Vectors>(w, tile, first);
    Prefetcher prefetch(*this, target, first, tile.place[Vectors - 1] + kLanes);
    const real* staged = w.stage;
    for (Index chunk = 0; chunk < rows_.chunks(); ++chunk) {
      for (Index slot = 0; slot < rows_.fields_in(chunk); ++slot, staged += field_step_)
        rows_.make<Vectors>(w.rows, staged, tile.staged, slot, prefetch);
      if (call_.partner) add_grad<Vectors>(w, grad, chunk);
      if (call_.output)
        weights_.multiply_tile<Vectors>(w.sums, packed + chunk * weights_.chunk_size(), w.rows,
                                        chunk);
    }
    if (call_.output) output_.write<Vectors>(target, tile, w.sums, w.field, first);
  }

 private:
  // A tile touches every output channel, which is too many streams for the hardware to follow.
  // Each call fetches a share of what the next tile will need.
  class Prefetcher {
   public:
    Prefetcher(const Slab& slab, const Target& target, Index first, Index place)
        : written_(static_cast<const char*>(target.output)),
          read_(static_cast<const char*>(slab.call_.partner ? slab.call_.partner
                                                            : target.residual)),
          bytes_(target.halves ? 2 : sizeof(real)), step_(target.plane * bytes_),
          at_(place * bytes_ + (first - target.first) * slab.size_ * step_),
          left_(slab.fields_ * slab.size_),
          share_(ceil_div(left_, slab.call_.fields_in * slab.rows_.pauses())) {}

    SANAIN_INLINE void operator()() {
      for (Index n = share_; n > 0 && left_ > 0; --n, --left_, at_ += step_) {
        if (written_) fetch(written_ + at_);
        if (read_) fetch(read_ + at_);
      }
    }

   private:
    SANAIN_INLINE void fetch(const char* from) const {
      SANAIN_UNROLL for (int line = 0; line < kTile * int(sizeof(real));
                         line += 64) if (2 * line < kTile * int(sizeof(real)) || bytes_ > 2)
          __builtin_prefetch(from + line, 0, 2);
    }

    const char *written_, *read_;
    Index bytes_, step_, at_, left_, share_;
  };

  // Rounds each line to bfloat16 and packs it into half as many vectors, two pixels a lane.
  template <int Vectors>
  static void pair_pixels(real* to, const real* from, Index lines) {
    for (; lines > 0; --lines, to += kTile, from += kTile)
      pair_lines(to, from, Vectors, kLanes, kLanes);
  }

  template <int Vectors>
  void add_grad(const Workspace& w, real* grad, Index chunk) const {
    grad += chunk * grads_.chunk_size() * (dots_ ? kLanes : 1);
    if (dots_) return grads_.add_tile_dots<Vectors>(grad, w.partner, w.rows, chunk);
    if constexpr (kHasHalves)
      if (call_.half_products) {
        pair_pixels<Vectors>(w.paired_rows, w.rows, rows_.rows_size() / kTile);
        return grads_.add_tile_grad<PairProducts>(grad, w.partner, padded_columns_, w.paired_rows,
                                                  ceil_div(Vectors, 2) * kLanes, chunk);
      }
    grads_.add_tile_grad<PlainProducts>(grad, w.partner, padded_columns_, w.rows, Vectors * kLanes,
                                        chunk);
  }

  // Reads the partner's tile and changes its basis to that of the products. Without `dots_` it is
  // then transposed, so that the lanes run along the columns. `w.sums` serves as scratch memory.
  template <int Vectors>
  void read_partner(const Workspace& w, const Tile& tile, Index first) const {
    const bool direct = to_products_.identity();
    real* const products = dots_ ? w.partner : w.sums;
    for (Index f = 0; f < fields_; ++f) {
      read_field(direct ? products + f * kTile : w.field, direct ? fields_ * kTile : kTile, tile,
                 Vectors, first + f);
      if (!direct) to_products_.apply<Vectors>(products + f * kTile, w.field);
    }
    if (dots_) return;
    if (call_.half_products) pair_pixels<Vectors>(products, products, columns_);
    const Index step = padded_columns_;
    for (Index column = 0; column < columns_; column += kLanes)
      for (int v = 0; v < (call_.half_products ? ceil_div(Vectors, 2) : Vectors); ++v)
        transpose(w.partner + v * kLanes * step + column, step,
                  products + column * kTile + v * kLanes, kTile);
  }

  void read_field(real* to, Index step, const Tile& tile, int vectors, Index field) const {
    with_stored(call_.halves, [&](auto stored) {
      const auto* from =
          static_cast<const decltype(stored)*>(call_.partner) + field * size_ * plane_;
      prologue_.with(field, [&](auto read) {
        for (int v = 0; v < vectors; ++v)
          read_window<false>(to + v * kLanes, step, from + tile.place[v], plane_, size_,
                             *tile.windows[v], read);
      });
    });
  }

  const ConvCall& call_;
  const RowMaker& rows_;
  const Index fields_;
  const bool dots_;
  const int size_;  // of a field
  const Index columns_, plane_, field_step_, padded_columns_;
  const Matrices weights_, grads_;
  const Output output_;
  const Transform to_products_;
  const FieldFunctions prologue_;
};

}  // namespace sanain::SANAIN_VARIANT
