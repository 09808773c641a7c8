// Fills the stage: reads a piece of the input through its prologue, and takes it to irreps.
#pragma once

#include "../simd/activation.h"
#include "../simd/bfloat16.h"
#include "layout.h"
#include "transform.h"

namespace sanain::SANAIN_VARIANT {

// Reads one window of each of a field's channels, or so many `Vectors` from a plain window on. With
// `Merge`, the other lanes keep their values.
template <int Vectors, bool Merge = false, typename Stored, typename Read>
SANAIN_INLINE void read_window(real* to, Index to_step, const Stored* from, Index from_step,
                               int channels, const Window& window, Read read) {
  const Lanes order = widened(window.to_stage);
  with_count(Vectors > 1 ? kLanes : window.count, [&](int count) __attribute__((always_inline)) {
    for (const real* const end = to + channels * to_step; to != end;
         to += to_step, from += from_step)
      SANAIN_UNROLL for (int at = 0; at < Vectors * kLanes; at += kLanes) {
        const Vec values = read(load_first(from + at, count));
        if constexpr (Vectors > 1) store(to + at, values);
        else store(to, order >= 0 ? permute(values, order & (kLanes - 1)) : Merge ? load(to) : Vec{});
      }
  });
}

class Stage {
 public:
  Stage(const ConvCall& call, const StageLayout& layout)
      : call_(call), layout_(layout), channels_(call.form->source_size),
        components_(call.form->components()),
        analyse_(*call.form, Transform::kAnalyse, layout.channel_step(), kTile),
        prologue_(call.input_prologue, call.groups * call.fields_in) {}

  Index field_step() const { return components_ * layout_.channel_step(); }
  Index size() const { return call_.fields_in * field_step(); }

  // `spare` has room for a tile of one field. The first `skipped` slices are already there.
  void fill(real* stage, real* spare, const void* input, const Piece& piece, const Windows& windows,
            Index group, Index skipped) const {
    const Index area = call_.size_in[1] * call_.size_in[2], plane = volume(call_.size_in);
    for (Index n = 0; n < piece.count[0]; ++n)
      for (Index f = 0; f < call_.fields_in; ++f) {
        const Index field = group * call_.fields_in + f;
        const Index start =
            ((piece.first[0] + n) * call_.groups * call_.fields_in + field) * channels_ * plane;
        layout_.for_slices(piece, n, skipped, [&](Index at, Index slice) {
          real* const to = stage + f * field_step() + at;
          if (slice < 0) return clear_slice(to);
          with_stored(call_.halves, [&](auto stored) {
            const auto* from = static_cast<const decltype(stored)*>(input) + start;
            prologue_.with(field, [&](auto read) {
              fill_slice(to, spare, from + slice * area + windows.input_shift, windows.input, read);
            });
          });
        });
      }
  }

 private:
  void clear_slice(real* to) const {
    for (int c = 0; c < components_; ++c)
      std::fill_n(to + c * layout_.channel_step(), layout_.slice_size(), real(0));
  }

  template <typename Stored, typename Read>
  __attribute__((noinline)) void fill_slice(real* to, real* spare, const Stored* from,
                                            const std::vector<Window>& windows, Read read) const {
    const bool direct = analyse_.identity();
    const Index step = direct ? layout_.channel_step() : kTile, plane = volume(call_.size_in);
    const Window *window = windows.data(), *const last = window + windows.size();
    for (Index at = 0, size = layout_.slice_size(), length; at < size; at += length) {
      if (window->count == 0) {
        for (int c = 0; c < components_; ++c) store(to + at + c * layout_.channel_step(), Vec{});
        length = kLanes, ++window;
        continue;
      }
      length = std::min<Index>(kTile, size - at);
      real* const tile = direct ? to + at : spare;
      if (window->plain >= kTileVectors) {
        read_window<kTileVectors>(tile, step, from + window->pixel, plane, channels_, *window, read);
        window += kTileVectors;
      } else {
        for (int v = 0; v < length; v += kLanes) {
          if (window->count == 0) {
            length = v;
            break;
          }
          read_window<1>(tile + v, step, from + window->pixel, plane, channels_, *window, read);
          while (++window != last && window->staged == at + v)
            read_window<1, true>(tile + v, step, from + window->pixel, plane, channels_, *window,
                                 read);
        }
      }
      if (direct) continue;
      if (length == kTile) analyse_.apply<kTileVectors>(to + at, spare);
      for (int v = 0; v < length % kTile; v += kLanes) analyse_.apply<1>(to + at + v, spare + v);
    }
  }

  const ConvCall& call_;
  const StageLayout& layout_;
  const int channels_, components_;
  const Transform analyse_;
  const FieldFunctions prologue_;
};

}  // namespace sanain::SANAIN_VARIANT
