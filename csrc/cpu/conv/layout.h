// The layout of the stage: a thread's copy of one piece of the input, padded, in which a filter tap
// is one fixed offset whatever the stride, dilation or padding.
//
// It is [channel][image][stride phase][slice][stride phase][row][pitch]. Output pixel (z, y, x) of
// the piece has its first tap at the same (z, y, x), so a vector may run on from one row into the
// next. The lanes that fall between rows are computed and dropped. Neighbouring rows share their
// padding.
#pragma once

#include "../../api/steerable_conv.h"
#include "../simd/matmul.h"

namespace sanain::SANAIN_VARIANT {

// A box of output pixels, of whole rows: `count` along [image, slice, row], from `first`.
struct Piece {
  Extent first, count;
};

// Pixels that follow each other in a slice of a feature map, and their lanes in a staged vector.
struct Window {
  Lanes to_stage, to_map, live;
  Index staged, pixel;  // both within their slice
  int count;            // how many to read or write: a whole vector where that does no harm

  SANAIN_INLINE Vec expand(Vec v, Vec otherwise) const {
    return live ? permute(v, to_stage) : otherwise;
  }
};

// The windows of a piece's rows, which serve every slice and image.
struct Windows {
  Index first_row = -1, rows = 0;
  std::vector<Window> input;   // in the stage's order, with one or more for each of its vectors
  std::vector<Window> output;  // one for each vector of first taps
};

class StageLayout {
 public:
  StageLayout(const ConvCall& call, int threads) : call_(call) {
    for (int a = 0; a < 3; ++a) axes_[a] = make_axis(a);
    for (int a = 1; a < 3; ++a) grain_[a] = call.pool != Pool::none && whole()[a] > 1 ? 2 : 1;
    lay_out_rows();
    cut_into_pieces(threads);
    // A plane holds all that the last vector reads. Its dropped lanes are multiplied by zero in the
    // weights' gradient, so a NaN that an earlier call left behind the plane would spoil that.
    const Index last = (piece_[2] - 1) * pitch_ + call.size_out[2] - 1;
    const Index end = pitch_ > call.size_out[2] ? last + kLanes : round_up(last + 1, kLanes);
    plane_ = round_up(end + axes_[1].halo * pitch_ + axes_[2].halo, kLanes);
    slice_ = phases(1) * phases(2) * plane_;
    image_ = phases(0) * (piece_[1] + axes_[0].halo) * slice_;
    channel_ = (piece_[0] * image_ / kLanes | 1) * kLanes;  // odd, to spread over the cache's sets
    for (const Tap& z : axes_[0].taps)
      for (const Tap& y : axes_[1].taps)
        for (const Tap& x : axes_[2].taps)
          taps_.push_back(slice_at(0, z.phase, z.shift) + (y.phase * phases(2) + x.phase) * plane_ +
                          y.shift * pitch_ + x.shift);
  }

  const std::vector<Index>& taps() const { return taps_; }
  Index channel_step() const { return channel_; }
  Index slice_size() const { return slice_; }
  Index pieces() const { return volume(cuts_); }
  const Extent& largest_piece() const { return piece_; }

  Index slice_at(Index image, Index phase, Index z) const {
    return image * image_ + (phase * (piece_[1] + axes_[0].halo) + z) * slice_;
  }

  Piece piece(Index index) const {
    Piece piece;
    for (int a = 2; a >= 0; --a) {
      const Index cut = index % cuts_[a], grains = whole()[a] / grain_[a];
      piece.first[a] = grains * cut / cuts_[a] * grain_[a];
      piece.count[a] = grains * (cut + 1) / cuts_[a] * grain_[a] - piece.first[a];
      index /= cuts_[a];
    }
    return piece;
  }

  // Calls body(place in a stage channel, the input's slice or -1 for zeros) for one image's slices.
  template <typename Body>
  void for_slices(const Piece& piece, Index image, Body body) const {
    for (Index phase = 0; phase < phases(0); ++phase)
      for (Index z = 0; z < piece.count[1] + axes_[0].halo; ++z)
        body(slice_at(image, phase, z), source_of(0, phase, piece.first[1] + z));
  }

  void update(Windows& windows, const Piece& piece) const {
    if (windows.first_row == piece.first[2] && windows.rows == piece.count[2]) return;
    windows.first_row = piece.first[2], windows.rows = piece.count[2];
    windows.input.clear(), windows.output.clear();
    for (Index y_phase = 0; y_phase < phases(1); ++y_phase)
      for (Index x_phase = 0; x_phase < phases(2); ++x_phase) add_input(windows, y_phase, x_phase);
    add_output(windows);
  }

 private:
  // Tap t of output i reads position i·stride + t·dilation of the padded input. With
  // t·dilation = shift·stride + phase, that is position i + shift of the phase's own copy.
  struct Tap {
    Index phase, shift;
  };
  struct Axis {
    std::vector<Index> phases;
    std::vector<Tap> taps;
    Index halo;  // the largest shift
  };

  Axis make_axis(int a) const {
    Axis axis{};
    for (int t = 0; t < call_.form->shape[a]; ++t) {
      const Index phase = t * call_.dilation % call_.stride[a];
      const auto found = std::find(axis.phases.begin(), axis.phases.end(), phase);
      axis.halo = t * call_.dilation / call_.stride[a];
      axis.taps.push_back({found - axis.phases.begin(), axis.halo});
      if (found == axis.phases.end()) axis.phases.push_back(phase);
    }
    return axis;
  }

  // The input position that a stage position copies, or -1 where that is a zero.
  Index source_of(int a, Index phase, Index position) const {
    Index at = position * call_.stride[a] + axes_[a].phases[phase] - call_.padding[a];
    if (call_.spread[a] > 1) at = at % call_.spread[a] ? -1 : at / call_.spread[a];
    return at >= 0 && at < call_.size_in[a] ? at : -1;
  }

  Index phases(int a) const { return axes_[a].phases.size(); }
  Extent whole() const { return {call_.batch, call_.size_out[0], call_.size_out[1]}; }

  void lay_out_rows() {
    const Index length = call_.size_out[2] + axes_[2].halo;
    Index shared = axes_[2].halo;
    for (Index phase = 0; phase < phases(2); ++phase) {
      columns_.emplace_back();
      for (Index x = 0; x < length; ++x)
        if (columns_.back().emplace_back(source_of(2, phase, x)) >= 0)
          shared = std::min({shared, x, length - 1 - x});
    }
    pitch_ = length - shared;
  }

  // Pieces should fit the L2 cache, but not be so thin that their borders outweigh them.
  void cut_into_pieces(int threads) {
    constexpr Index kBudget = (384 << 10) / sizeof(real);
    const Extent all = whole(), border{0, axes_[0].halo, axes_[1].halo};
    const Index unpooled =
        call_.pool == Pool::none ? 0 : call_.fields_out * call_.form->target_size * pitch_;
    const Index row = std::max(unpooled, call_.fields_in * call_.form->components() * phases(0) *
                                             phases(1) * phases(2) * pitch_);
    const Index image = all[1] * all[2] * pitch_;
    const Extent least{ceil_div(3 * kTile, image), std::max(grain_[1], 4 * border[1]),
                       std::max({grain_[2], 4 * border[2], ceil_div(3 * kTile, pitch_)})};
    cuts_ = {ceil_div(all[0], ceil_div(8 * kTile, image)), 1, 1};
    const auto size = [&](int a) { return round_up(ceil_div(all[a], cuts_[a]), grain_[a]); };
    const auto staged = [&](int a) { return size(a) + border[a]; };
    while (staged(0) * staged(1) * staged(2) * row > kBudget) {
      const bool images = size(0) > least[0], slices = size(1) > least[1],
                 rows = size(2) > least[2];
      if (!images && !slices && !rows) break;
      ++cuts_[images ? 0 : slices && (!rows || size(1) >= size(2)) ? 1 : 2];
    }
    // With few pieces, give every thread the same number.
    const auto jobs = [&] { return pieces() * call_.groups; };
    for (int a = 0; a < 3; ++a)
      while (jobs() < 8 * threads && jobs() % threads && cuts_[a] < all[a] / grain_[a] &&
             (a < 2 || size(a) * pitch_ > 3 * kTile / 2))
        ++cuts_[a];
    piece_ = {size(0), size(1), size(2)};
  }

  void add_input(Windows& windows, Index y_phase, Index x_phase) const {
    const Index width = call_.size_in[2], area = call_.size_in[1] * width;
    const Index start = (y_phase * phases(2) + x_phase) * plane_, *columns = &columns_[x_phase][0];
    const auto row_of = [&](Index y) {
      return y < windows.rows + axes_[1].halo ? source_of(1, y_phase, windows.first_row + y) : -1;
    };
    for (Index at = 0, y = 0, x = 0, row = row_of(0); at < plane_; at += kLanes) {
      Window* window = &windows.input.emplace_back(Window{{}, {}, {}, start + at, 0, 0});
      for (int lane = 0; lane < kLanes; ++lane) {
        if (row >= 0 && columns[x] >= 0) {
          const Index pixel = row * width + columns[x];
          if (window->count && pixel >= window->pixel + kLanes)
            window = &windows.input.emplace_back(Window{{}, {}, {}, start + at, 0, 0});
          if (!window->count)
            window->pixel = pixel, window->count = int(std::min<Index>(kLanes, area - pixel));
          window->live[lane] = -1;
          window->to_stage[lane] = Lane(pixel - window->pixel);
        }
        if (++x == pitch_) x = 0, row = row_of(++y);
      }
    }
  }

  void add_output(Windows& windows) const {
    const Index width = call_.size_out[2], rows = windows.rows;
    for (Index y = 0, x = 0; y < rows;) {
      const int room = int(std::min<Index>(kLanes, (rows - y) * width - x));
      Window& window = windows.output.emplace_back(
          Window{{}, {}, {}, y * pitch_ + x, (windows.first_row + y) * width + x, room});
      for (int lane = 0, count = 0; lane < kLanes; ++lane) {
        if (x < width && y < rows) {
          window.live[lane] = -1;
          window.to_stage[lane] = count;
          window.to_map[count++] = lane;
        }
        if (++x == pitch_) x = 0, ++y;
      }
      if (x >= width) x = 0, ++y;
    }
  }

  const ConvCall& call_;
  Axis axes_[3];
  std::vector<std::vector<Index>> columns_;  // the input's, or -1: [phase][position in a row]
  std::vector<Index> taps_;
  Extent cuts_, piece_;
  Extent grain_{1, 1, 1};  // a piece holds whole windows of a pool
  Index pitch_, plane_, slice_, image_, channel_;
};

}  // namespace sanain::SANAIN_VARIANT
