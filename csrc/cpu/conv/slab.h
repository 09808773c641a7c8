// One slab of output fields at one tile of pixels: its sums, its output and its weights' gradient.
#pragma once

#include <optional>

#include "gradient.h"
#include "output.h"
#include "stage.h"

namespace sanain::SANAIN_VARIANT {

// A worker's memory.
struct Workspace {
  real* stage;
  real* rows;
  real* paired_rows;  // for half products: each lane holds two pixels
  real* sums;         // [column][kTile]
  real* partner;      // as `Gradient` arranges it
  real* field;        // [channel][kTile]
  real* unpooled;     // a piece of a slab's output
  real* partial;      // a job's gradient, if its elements are several partial sums
  RunningSums* running;  // for a norm, one for each field of a slab
};

// Calls body(as a constant, the vectors of the smallest tile that holds `count`).
template <typename Body>
SANAIN_INLINE void with_tile_vectors(int count, Body body) {
  if (count == kTileVectors) return body(std::integral_constant<int, kTileVectors>{});
  if constexpr (kTileVectors == 4)
    if (count == 3) return body(std::integral_constant<int, 3>{});
  body(std::integral_constant<int, kTileVectors / 2>{});
}

class Slab {
 public:
  // `run` is the gradient's.
  Slab(const ConvCall& call, const StageLayout& layout, const RowMaker& rows, Index fields, int run)
      : call_(call), rows_(rows), fields_(fields), size_(call.form->target_size),
        plane_(volume(call.size_out)), field_step_(call.form->components() * layout.channel_step()),
        weights_(call, rows, fields, 1), gradient_(call, rows, fields, run),
        output_(call, fields),
        prologue_(call.partner_prologue, call.groups * call.fields_out) {
    if (call.partner) to_products_.emplace(*call.form, Transform::kToProducts, fields * kTile, kTile);
  }

  const Matrices& weights() const { return weights_; }
  const Gradient& gradient() const { return gradient_; }
  Index sums_size() const { return gradient_.partner_size(); }

  // How often a tile pauses to prefetch.
  Index pauses() const {
    const Index panels = rows_.chunks() * weights_.panels().size();
    return call_.fields_in + panels * (!!call_.output + !!call_.partner);
  }

  // `first` is the slab's first field in the output, and `next` the place of the next tile.
  // `fresh` is as for `Gradient::add`, and `ahead` is called at each pause.
  template <int Vectors>
  void run(const Workspace& w, const Tile& tile, const real* packed, real* grad, bool fresh,
           const Target& target, Index first, Index next, Prefetcher& ahead) const {
    if (call_.partner) read_partner<Vectors>(w, tile, first);
    const Region region{next + (first - target.first) * size_ * target.plane, kTile,
                        fields_ * size_, target.plane};
    const void* const beside = call_.partner ? call_.partner : call_.sums.x;
    Prefetcher next_tile(call_.pool == Pool::none && !target.streams ? target.output : nullptr,
                         beside ? beside : target.residual, target.halves, region, pauses());
    const RowMaker::Runs runs = rows_.runs_of<Vectors>(tile);
    const auto pause = [&] { next_tile(), ahead(); };
    const real* staged = w.stage;
    for (Index chunk = 0; chunk < rows_.chunks(); ++chunk) {
      for (Index slot = 0; slot < rows_.fields_in(chunk); ++slot, staged += field_step_) {
        pause();
        rows_.make<Vectors>(w.rows, staged, tile, runs, slot);
      }
      if (call_.partner)
        gradient_.add<Vectors>(grad, w.partner, w.rows, w.paired_rows, chunk, fresh, pause);
      if (call_.output)
        weights_.multiply_tile<Vectors>(w.sums, packed + chunk * weights_.chunk_size(), w.rows,
                                        chunk, pause);
    }
    if (call_.output) output_.write<Vectors>(target, tile, w.sums, w.field, w.running, first);
  }

 private:
  // Reads the partner's tile, changes its basis to that of the products, and arranges it for the
  // gradient. `w.sums` serves as scratch memory.
  template <int Vectors>
  void read_partner(const Workspace& w, const Tile& tile, Index first) const {
    const bool direct = to_products_->identity();
    real* const products = gradient_.takes_columns() ? w.partner : w.sums;
    for (Index f = 0; f < fields_; ++f) {
      read_field(direct ? products + f * kTile : w.field, direct ? fields_ * kTile : kTile, tile,
                 Vectors, first + f);
      if (!direct) to_products_->apply<Vectors>(products + f * kTile, w.field);
    }
    if (!gradient_.takes_columns()) gradient_.arrange<Vectors>(w.partner, products);
  }

  void read_field(real* to, Index step, const Tile& tile, int vectors, Index field) const {
    with_stored(call_.halves, [&](auto stored) {
      const auto* from =
          static_cast<const decltype(stored)*>(call_.partner) + field * size_ * plane_;
      prologue_.with(field, [&](auto read) {
        if (tile.plain())
          return read_window<kTileVectors>(to, step, from + tile.place[0], plane_, size_,
                                           *tile.windows[0], read);
        for (int v = 0; v < vectors; ++v)
          read_window<1>(to + v * kLanes, step, from + tile.place[v], plane_, size_,
                         *tile.windows[v], read);
      });
    });
  }

  const ConvCall& call_;
  const RowMaker& rows_;
  const Index fields_;
  const int size_;  // of a field
  const Index plane_, field_step_;
  const Matrices weights_;
  const Gradient gradient_;
  const Output output_;
  std::optional<Transform> to_products_;
  const FieldFunctions prologue_;
};

}  // namespace sanain::SANAIN_VARIANT
