// From a tile's sums to the output: back to channels, through the epilogue, and perhaps a pool.
#pragma once

#include "../simd/activation.h"
#include "../simd/parallel.h"
#include "../simd/pooling.h"
#include "norm_sums.h"
#include "prepared.h"
#include "transform.h"

namespace sanain::SANAIN_VARIANT {

constexpr bool kStreams = kVectorBytes >= 32;  // whether stores can pass the caches by

// Where a piece's tiles are written. The partner is laid out alike.
struct Target {
  void* output;
  const void* residual;
  bool halves;
  Index first;                // the first field that it holds
  Index image, plane, slice;  // the distances between images, channels and slices
  Index origin;               // of the piece's first image and slice, at the map's row 0
  bool streams = false;       // whether whole vectors go straight to memory

  // `flat` tells whether no lane falls between the stage's rows.
  static Target of_whole(const ConvCall& call, const ConvMaps& maps, const Piece& piece, bool flat) {
    const Index plane = volume(call.size_out), slice = plane / call.size_out[0];
    const Index image = call.groups * call.fields_out * call.form->target_size * plane;
    const Index origin = piece.first[0] * image + piece.first[1] * slice;
    // A map that the caches would not keep is written twice as fast without being fetched first.
    constexpr Index kLine = whole_lines(1);
    const bool streams = kStreams && !call.halves && call.batch * image * sizeof(real) >= 16 << 20 &&
                         std::uintptr_t(maps.output) % 64 == 0 && slice % kLine == 0 &&
                         piece.first[2] * call.size_out[2] % kLine == 0 && flat;
    return {maps.output, maps.residual, call.halves, 0, image, plane, slice, origin, streams};
  }

  // Makes what this thread has streamed visible to the others.
  void finish() const {
#ifdef __AVX2__
    if (streams) _mm_sfence();
#endif
  }
};

class Output {
 public:
  // For a slab of so many fields.
  Output(const ConvCall& call, Index fields)
      : bias_(static_cast<const real*>(call.bias)), fields_(fields), size_(call.form->target_size),
        synthesise_(*call.form, Transform::kSynthesise, kTile, fields * kTile), sums_(call.sums),
        functions_(sums_.x ? sums_.norm : call.epilogue, call.groups * call.fields_out) {}

  // `first` is the slab's first field, and `spare` has room for a tile of one.
  template <int Vectors>
  void write(const Target& target, const Tile& tile, const real* products, real* spare,
             RunningSums* running, Index first) const {
    with_stored(target.halves, [&](auto stored) {
      const auto write_to = [&](const auto& places) {
        using Stored = decltype(stored);
        const Fields fields{products, spare, running, first};
        if (!sums_.first) write_as<Stored, Extra::epilogue>(target, places, fields);
        else if (!sums_.x) write_as<Stored, Extra::moments>(target, places, fields);
        else write_as<Stored, Extra::gradients>(target, places, fields);
      };
      if constexpr (Vectors == kTileVectors)
        if (tile.plain()) return write_to(PlainPlaces{tile.place[0]});
      write_to(AnyPlaces<Vectors>(tile));
    });
  }

 private:
  enum class Extra { epilogue, moments, gradients };  // a call has only one of them

  struct Fields {
    const real* products;
    real* spare;
    RunningSums* running;
    Index first;
  };

  // Where a tile's vectors lie in a channel, if they are whole and follow each other.
  struct PlainPlaces {
    static constexpr int kVectors = kTileVectors;
    Index start;

    Index at(int v) const { return start + v * kLanes; }
    int count(int) const { return kLanes; }
    bool whole() const { return true; }
    Vec ordered(Vec values, int) const { return values; }
    Vec only_pixels(Vec values, int) const { return values; }
  };

  template <int Vectors>
  struct AnyPlaces {
    static constexpr int kVectors = Vectors;
    Lanes orders[Vectors], pixels[Vectors];
    Index places[Vectors];
    int counts[Vectors];
    bool all_whole = true;

    explicit AnyPlaces(const Tile& tile) {
      SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Window& window = *tile.windows[v];
        orders[v] = widened(window.to_map), pixels[v] = first_lanes(window.pixels);
        places[v] = tile.place[v], counts[v] = window.count, all_whole &= window.count == kLanes;
      }
    }

    Index at(int v) const { return places[v]; }
    int count(int v) const { return counts[v]; }
    bool whole() const { return all_whole; }
    Vec ordered(Vec values, int v) const { return permute(values, orders[v]); }
    Vec only_pixels(Vec values, int v) const { return Vec(Lanes(values) & pixels[v]); }
  };

  template <typename Stored>
  static SANAIN_INLINE void stream(Stored* to, Vec values) {
#ifdef __AVX512F__
    if constexpr (std::is_same_v<Stored, real>) return _mm512_stream_ps(to, values);
#elif defined(__AVX2__)
    if constexpr (std::is_same_v<Stored, real>) return _mm256_stream_ps(to, values);
#endif
    store_first(to, values, kLanes);
  }

  // Applies the activation to `values`. With `Back`, it takes `seeds` back through it instead.
  template <bool Back, int Vectors>
  static SANAIN_INLINE void activate(Activation activation, Vec (&values)[Vectors],
                                     Vec (&seeds)[Vectors]) {
    const auto inlined = [&](auto function) __attribute__((always_inline)) {
      SANAIN_UNROLL for (int v = 0; v < Vectors; ++v)
        Back ? seeds[v] = function.grad(values[v], seeds[v]) : values[v] = function(values[v]);
    };
    if (activation.function == Function::relu) return inlined(Relu{});
    if (activation.function == Function::elu) return inlined(Elu{});
    if (__builtin_expect(activation.function == Function::none, 1)) return;
    Vec passed[2][Vectors];  // copies, so that the others can stay in registers
    SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) passed[0][v] = values[v], passed[1][v] = seeds[v];
    apply<Back>(activation, passed[0], passed[1], Vectors);
    SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) (Back ? seeds : values)[v] = passed[Back][v];
  }

  template <typename Stored, Extra kExtra, typename Places>
  __attribute__((noinline)) void write_as(const Target& target, const Places& shared,
                                          const Fields& fields) const {
    constexpr int kVectors = Places::kVectors;
    // Local copies need not be read again after each store.
    const Places places = shared;
    const bool direct = synthesise_.identity(), streams = target.streams;
    const bool shift_all = sums_.shift_all;
    const Index step = direct ? fields_ * kTile : kTile, plane = target.plane;
    const Activation activation = functions_.activation();
    const real* bias = bias_ ? bias_ + fields.first * size_ : nullptr;
    Stored* const output = static_cast<Stored*>(target.output);
    const Stored *const residual = static_cast<const Stored*>(target.residual),
                        *const x = static_cast<const Stored*>(sums_.x);
    const auto each = [](auto body) __attribute__((always_inline)) {
      SANAIN_UNROLL for (int v = 0; v < kVectors; ++v) body(v);
    };
    Index at = (fields.first - target.first) * size_ * plane;
    const auto read = [&](const Stored* map, int v) __attribute__((always_inline)) {
      return load_first(map + at + places.at(v), places.count(v));
    };
    for (Index f = 0; f < fields_; ++f) {
      const real* from = direct ? fields.products + f * kTile : fields.spare;
      if (!direct) synthesise_.apply<kVectors>(fields.spare, fields.products + f * kTile);
      const FieldLine* const given = functions_.line(fields.first + f);
      const FieldLine line = given ? *given : FieldLine{0, 1, 0};
      RunningSums& running = fields.running[f];
      TileSums<kVectors> sums;
      for (int c = 0, size = size_; c < size; ++c, from += step, at += plane) {
        Vec values[kVectors];
        each([&](int v) { values[v] = places.ordered(load(from + v * kLanes), v); });
        if (bias) each([&, offset = *bias++](int v) { values[v] += offset; });
        if (kExtra == Extra::epilogue && given) each([&](int v) { values[v] = line(values[v]); });
        if (residual) each([&](int v) { values[v] += read(residual, v); });
        if (kExtra == Extra::epilogue) activate<false>(activation, values, values);

        Stored* const to = output + at;
        if (places.whole() && streams)
          each([&](int v) { stream(to + places.at(v), values[v]); });
        else if (places.whole())
          each([&](int v) { store_first(to + places.at(v), values[v], kLanes); });
        else
          each([&](int v) { store_first(to + places.at(v), values[v], places.count(v)); });

        each([&](int v) { values[v] = as_stored<Stored>(values[v]); });
        if constexpr (kExtra == Extra::moments) {
          if (!running.started) running.centre = values[0][0], running.started = true;
          const bool centred = shift_all || c == 0;
          each([&, centre = centred ? running.centre : 0](int v) {
            values[v] = places.only_pixels(values[v] - centre, v);
            sums.second[v] += values[v] * values[v];
          });
          if (centred) each([&](int v) { sums.first[v] += values[v]; });
        } else if constexpr (kExtra == Extra::gradients) {
          Vec centred[kVectors], normed[kVectors];
          each([&](int v) {
            centred[v] = read(x, v) - line.mean, normed[v] = centred[v] * line.scale + line.shift;
          });
          activate<true>(activation, normed, values);
          each([&](int v) {
            const Vec seed = places.only_pixels(values[v], v);
            sums.first[v] += seed, sums.second[v] += seed * centred[v];
          });
        }
      }
      if (kExtra != Extra::epilogue) sums.add_to(running);
    }
  }

  const real* const bias_;
  const Index fields_;
  const int size_;  // of a field
  const Transform synthesise_;
  const NormSums& sums_;
  const FieldFunctions functions_;  // the epilogue, or the norm whose gradients are summed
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
