// The matrices of a harmonic convolution, or their gradient, for one slab of output fields, in the
// order a tile meets them.
//
// For each chunk of input fields, a block's matrix is cut into panels of [field · row][column]. A
// column is one product of one output field, numbered product · fields + field.
#pragma once

#include "../simd/bfloat16.h"
#include "../simd/parallel.h"
#include "rows.h"

namespace sanain::SANAIN_VARIANT {

// Rounds `count` lines to bfloat16, and puts each two in one. `to` may be `from`.
inline void pair_lines(real* to, const real* from, Index count, Index step, Index length) {
  for (Index line = 0; line < count; line += 2, to += step, from += 2 * step)
    for_vectors(length, [=](Index i, int n) {
      const Vec high = line + 1 < count ? load_first(from + step + i, n) : Vec{};
      store_first(to + i, pair_up(load_first(from + i, n), high), n);
    });
}

constexpr int kPanelVectors = kRegisters == 32 ? 4 : 3;

class Matrices {
 public:
  struct Panel {
    Index offset, first_column, first_line;
    int columns, step, rows;  // `rows` are those of one field
  };

  // A panel's lines are padded to a multiple of `alignment`.
  Matrices(const ConvCall& call, const RowMaker& rows, Index fields, int alignment)
      : call_(call), rows_(rows), fields_(fields), strips_(ceil_div(fields, kLanes)) {
    panels_.reserve(call.form->blocks.size()), places_.reserve(call.form->products() * strips_);
    Index column = 0, first_row = 0, first_line = 0;
    for (const auto& [products, count] : call.form->blocks) {
      const auto add_panel = [&, count = count](Index width) {
        const Index step = round_up(width, alignment);
        panels_.push_back({chunk_size_, column, first_line, int(width), int(step), count});
        chunk_size_ += whole_lines(rows.chunk_fields() * count * step);
        column += width;
      };
      const auto add_strip = [&, count = count](Index at) {
        const Panel& panel = panels_.back();
        places_.push_back({panel.offset + at - first_row * panel.step, panel.step, count});
      };
      // No strip may lie in two panels.
      const bool together = products * fields <= kPanelVectors * kLanes;
      const Index cuts = ceil_div(strips_, kPanelVectors);
      if (together) add_panel(products * fields);
      for (int product = 0; product < products; ++product)
        for (Index cut = 0; cut < cuts; ++cut) {
          const Index first = strips_ * cut / cuts * kLanes;
          const Index end = std::min(strips_ * (cut + 1) / cuts * kLanes, fields);
          if (!together) add_panel(end - first);
          for (Index out = first; out < end; out += kLanes)
            add_strip(together ? product * fields + out : out - first);
        }
      first_row += count, first_line += block_lines(count, rows.chunk_fields());
    }
  }

  Index fields() const { return fields_; }
  const std::vector<Panel>& panels() const { return panels_; }
  Index depth(const Panel& panel, Index chunk) const { return rows_.fields_in(chunk) * panel.rows; }
  Index chunk_size() const { return chunk_size_; }
  Index size() const { return rows_.chunks() * chunk_size_; }

  // `weights` starts at the slab's first field, and `packed` at the chunk.
  void pack(real* packed, const real* weights, Index chunk) const {
    const auto& entries = call_.form->entries;
    const Index step = call_.weight_step_out, ahead = weights_ahead();
    for_strips(chunk, [&](real* strip, Index at, Index field, Index number, int count) {
      for_vectors(call_.filters, [&](Index filter, int n) {
        const real* from = weights + at + filter;
        transpose(
            [&](int o) {
              __builtin_prefetch(from + o * step + ahead, 0, 2);
              return load_first(from + o * step, o < count ? n : 0);
            },
            [&](int i, Vec v) { store(strip + (filter + i) * kLanes, v); });
      });
      for (auto entry = entries.begin(); entry != entries.end();) {
        const auto [first, product, row, factor] = *entry;
        Vec sum = real(factor) * load(strip + first * kLanes);
        while (++entry != entries.end() && std::get<2>(*entry) == row &&
               std::get<1>(*entry) == product)
          sum += real(std::get<3>(*entry)) * load(strip + std::get<0>(*entry) * kLanes);
        __builtin_prefetch(packed + place(product, number, field + kFieldsAhead, row), 0, 2);
        store_first(packed + place(product, number, field, row), sum, count);
      }
    });
    if (rows_.halves())
      for (const Panel& p : panels_)
        pair_lines(packed + p.offset, packed + p.offset, depth(p, chunk), p.step, p.columns);
  }

  // The adjoint of `pack`.
  void unpack(real* weights, const real* packed, Index chunk) const {
    const Index step = call_.weight_step_out, ahead = weights_ahead();
    for_strips(chunk, [&](real* strip, Index at, Index field, Index number, int count) {
      for (Index filter = 0; filter < call_.filters; ++filter)
        store(strip + filter * kLanes, Vec{});
      for (const auto& [filter, product, row, factor] : call_.form->entries) {
        __builtin_prefetch(packed + place(product, number, field + kFieldsAhead, row), 0, 2);
        const Vec v = load_first(packed + place(product, number, field, row), count);
        store(strip + filter * kLanes, load(strip + filter * kLanes) + real(factor) * v);
      }
      for_vectors(call_.filters, [&](Index filter, int n) {
        real* to = weights + at + filter;
        transpose([&](int i) { return load(strip + (filter + i) * kLanes); },
                  [&](int o, Vec v) {
                    __builtin_prefetch(to + o * step + ahead, 0, 2);
                    store_first(to + o * step, v, o < count ? n : 0);
                  });
      });
    });
  }

  // sums[column][kTile] gains this chunk's share, or starts from it for the first chunk. With half
  // products this overwrites the rows. It calls between() for each panel.
  template <int Vectors, typename Between>
  void multiply_tile(real* sums, const real* packed, real* rows, Index chunk,
                     Between& between) const {
    const real* paired = nullptr;
    for (const Panel& p : panels_) {
      between();
      real* const block = rows + p.first_line * kTile;
      Product product{packed + p.offset, p.step, block, kTile, sums + p.first_column * kTile, kTile,
                      depth(p, chunk), chunk > 0, whole_lines(depth(p, 0) * p.step)};
      if constexpr (kHasHalves)
        if (rows_.halves()) {
          if (!rows_.paired() && std::exchange(paired, block) != block)
            pair_lines(block, block, product.depth, kTile, Vectors * kLanes);
          product.depth = ceil_div(product.depth, 2);
          multiply<Vec, Vectors, 1, PairProducts>(product, p.columns);
          continue;
        }
      multiply<Vec, Vectors, 1>(product, p.columns);
    }
  }

 private:
  static constexpr Index kFieldsAhead = 2;  // how far packing prefetches

  struct Place {
    Index offset;
    int step, rows;
  };

  Index place(int product, Index strip, Index field, int row) const {
    const Place& place = places_[product * strips_ + strip];
    return place.offset + (field * place.rows + row) * place.step;
  }

  // A strip is the weights of one input field and a vector of output fields, as [filter][kLanes].
  // Calls body(room for it, its place in the weights, field in the chunk, its number, outputs).
  template <typename Body>
  SANAIN_INLINE void for_strips(Index chunk, Body body) const {
    std::vector<Vec> strip(round_up(call_.filters, kLanes));
    const Index fields = rows_.fields_in(chunk);
    for (Index i = 0; i < fields * strips_; ++i) {  // in the weights' own order
      const Index number = transposed() ? i % strips_ : i / fields;
      const Index field = transposed() ? i / strips_ : i % fields;
      body(reinterpret_cast<real*>(strip.data()),
           number * kLanes * call_.weight_step_out +
               (chunk * rows_.chunk_fields() + field) * call_.weight_step_in,
           field, number, int(std::min<Index>(kLanes, fields_ - number * kLanes)));
    }
  }

  bool transposed() const { return call_.weight_step_in > call_.weight_step_out; }

  // From a strip's weights to those of one that comes a little later.
  Index weights_ahead() const {
    return transposed() ? call_.weight_step_in : kLanes * call_.weight_step_out;
  }

  const ConvCall& call_;
  const RowMaker& rows_;
  const Index fields_, strips_;
  Index chunk_size_ = 0;
  std::vector<Panel> panels_;
  std::vector<Place> places_;  // [product][strip]
};

}  // namespace sanain::SANAIN_VARIANT
