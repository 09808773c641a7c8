// From a tile's sums to the output: back to channels, through the epilogue, and perhaps a pool.
#pragma once

#include "../simd/activation.h"
#include "../simd/parallel.h"
#include "../simd/pooling.h"
#include "layout.h"
#include "prepared.h"
#include "transform.h"

namespace sanain::SANAIN_VARIANT {

// Where a piece's tiles are written. The partner is laid out alike.
struct Target {
  void* output;
  const void* residual;
  bool halves;
  Index first;                // the first field that it holds
  Index image, plane, slice;  // the distances between images, channels and slices
  Index origin;               // of the piece's first image and slice, at the map's row 0
  bool streams = false;       // whether whole vectors go straight to memory

  // `flat` tells whether the stage's rows have no gaps between them.
  static Target of_whole(const ConvCall& call, const ConvMaps& maps, const Piece& piece, bool flat) {
    const Index plane = volume(call.size_out), slice = plane / call.size_out[0];
    const Index image = call.groups * call.fields_out * call.form->target_size * plane;
    const Index origin = piece.first[0] * image + piece.first[1] * slice;
    // A map that the caches would not keep is written twice as fast without being fetched first.
    const bool streams = kHasMasks && !call.halves && call.batch * image * sizeof(real) >= 16 << 20 &&
                         std::uintptr_t(maps.output) % 64 == 0 && slice % kLanes == 0 &&
                         piece.first[2] * call.size_out[2] % kLanes == 0 && flat;
    return {maps.output, maps.residual, call.halves, 0, image, plane, slice, origin, streams};
  }

  // Makes what this thread has streamed visible to the others.
  void finish() const {
#ifdef __AVX512F__
    if (streams) _mm_sfence();
#endif
  }
};

class Output {
 public:
  // For a slab of so many fields.
  Output(const ConvCall& call, Index fields)
      : bias_(static_cast<const real*>(call.bias)), fields_(fields), size_(call.form->target_size),
        synthesise_(*call.form, Transform::kSynthesise, kTile, fields * kTile),
        epilogue_(call.epilogue, call.groups * call.fields_out) {}

  // `first` is the slab's first field, and `spare` has room for a tile of one.
  template <int Vectors>
  void write(const Target& target, const Tile& tile, const real* sums, real* spare,
             Index first) const {
    with_stored(target.halves, [&](auto stored) {
      write_as<decltype(stored), Vectors>(target, tile, sums, spare, first);
    });
  }

 private:
  template <typename Stored>
  static SANAIN_INLINE void stream(Stored* to, Vec values) {
#ifdef __AVX512F__
    if constexpr (std::is_same_v<Stored, real>) return _mm512_stream_ps(to, values);
#endif
    store_first(to, values, kLanes);
  }

  template <typename Stored, int Vectors>
  __attribute__((noinline)) void write_as(const Target& target, const Tile& tile, const real* sums,
                                          real* spare, Index first) const {
    const bool direct = synthesise_.identity();
    const Index step = direct ? fields_ * kTile : kTile, plane = target.plane;
    const Activation activation = epilogue_.activation();
    Lanes orders[Vectors];
    Index places[Vectors];
    int counts[Vectors];
    const bool streams = target.streams;
    bool whole = true;
    SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) {
      orders[v] = tile.windows[v]->to_map, places[v] = tile.place[v];
      whole &= (counts[v] = tile.windows[v]->count) == kLanes;
    }
    const real* bias = bias_ ? bias_ + first * size_ : nullptr;
    Stored* const output = static_cast<Stored*>(target.output);
    const Stored* const residual = static_cast<const Stored*>(target.residual);
    Index at = (first - target.first) * size_ * plane;
    for (Index f = 0; f < fields_; ++f) {
      const real* from = direct ? sums + f * kTile : spare;
      if (!direct) synthesise_.apply<Vectors>(spare, sums + f * kTile);
      const FieldLine* const line = epilogue_.line(first + f);
      for (int c = size_; c > 0; --c, from += step, at += plane) {
        Vec values[Vectors];
        const auto each = [&](auto body) __attribute__((always_inline)) {
          SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) body(values[v], v);
        };
        each([&](Vec& value, int v) { value = permute(load(from + v * kLanes), orders[v]); });
        if (bias) each([offset = *bias++](Vec& value, int) { value += offset; });
        if (line) each([&](Vec& value, int) { value = (*line)(value); });
        if (residual)
          each([&](Vec& sum, int v) { sum += load_first(residual + at + places[v], counts[v]); });
        if (activation.function == Function::relu) {
          each([](Vec& value, int) { value = Relu{}(value); });
        } else if (activation.function == Function::elu) {
          each([](Vec& value, int) { value = Elu{}(value); });
        } else if (__builtin_expect(activation.function != Function::none, 0)) {
          Vec passed[Vectors];  // a copy, so that `values` can stay in registers
          each([&](Vec& value, int v) { passed[v] = value; });
          apply<false>(activation, passed, nullptr, Vectors);
          each([&](Vec& value, int v) { value = passed[v]; });
        }
        if (whole && streams)
          each([&](Vec& value, int v) { stream(output + at + places[v], value); });
        else if (whole)
          each([&](Vec& value, int v) { store_first(output + at + places[v], value, kLanes); });
        else
          each([&](Vec& value, int v) { store_first(output + at + places[v], value, counts[v]); });
      }
    }
  }

  const real* const bias_;
  const Index fields_;
  const int size_;  // of a field
  const Transform synthesise_;
  const FieldFunctions epilogue_;
};

// Pools a piece of a slab's output from a worker's memory, so the full-size map is never stored.
class PiecePool {
 public:
  PiecePool(const ConvCall& call, const StageLayout& layout) : call_(call), layout_(layout) {}

  // The memory that a slab of so many fields needs.
  Index size(Index fields) const {
    if (call_.pool == Pool::none) return 0;
    const Extent& most = layout_.largest_piece();
    return most[0] * fields * call_.form->target_size * plane(most) + whole_lines(kPoolSlack);
  }

  Target target(real* memory, const Piece& piece, Index first, Index fields) const {
    const Index width = call_.size_out[2], step = plane(piece.count);
    const Index image = fields * call_.form->target_size * step, slice = piece.count[2] * width;
    return {memory, nullptr, false, first, image, step, slice, -piece.first[2] * width};
  }

  void run(Map output, const Target& target, const Piece& piece, Index fields) const {
    const Extent& size = call_.size_out;
    const Index depth = std::min<Index>(2, size[0]), channels = call_.form->target_size;
    const Extent pooled = pooled_extent(size);
    const Pooling pooling({depth, piece.count[2], size[2]}, call_.pool);
    const real* from = static_cast<const real*>(target.output);
    output = output + (piece.first[1] / 2 * pooled[1] + piece.first[2] / 2) * pooled[2];
    for (Index n = piece.first[0]; n < piece.first[0] + piece.count[0]; ++n) {
      Map to =
          output + (n * call_.groups * call_.fields_out + target.first) * channels * volume(pooled);
      for (Index c = 0; c < fields * channels; ++c, from += target.plane, to = to + volume(pooled))
        for (Index z = 0; z < piece.count[1]; z += 2)
          pooling.forward(to + z / 2 * pooled[1] * pooled[2], from + z * target.slice);
    }
  }

 private:
  // An odd number of cache lines spreads the channels over the cache's sets.
  Index plane(const Extent& count) const {
    constexpr Index kLine = whole_lines(1);
    return (ceil_div(count[1] * count[2] * call_.size_out[2], kLine) | 1) * kLine;
  }

  const ConvCall& call_;
  const StageLayout& layout_;
};

}  // namespace sanain::SANAIN_VARIANT
