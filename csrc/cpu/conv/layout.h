// The layout of the stage: a thread's copy of one piece of the input, padded, in which a filter tap
// is one fixed offset whatever the stride, dilation or padding.
//
// It is [channel][image][stride phase][slice][stride phase][row][pitch]. Output pixel (z, y, x) of
// the piece has its first tap at the same (z, y, x), so a vector may run on from one row into the
// next. The lanes that fall between rows are computed and dropped. Neighbouring rows share their
// padding.
//
// With AVX-512, a convolution that keeps the width needs no padding between rows: masks clear the
// taps that fall beyond a row's ends. The stage then has the map's own rows, and no lane is wasted.
// Without masks, rows that fill whole vectors waste none either: a vector of zeros lies between them.
//
// The pieces of a volume follow each other slice by slice, and the stage's slices form a ring. So a
// piece finds most of its border already there.
#pragma once

#include <numeric>

#include "../../api/steerable_conv.h"
#include "prefetch.h"

namespace sanain::SANAIN_VARIANT {

// A box of output pixels, of whole rows: `count` along [image, slice, row], from `first`.
struct Piece {
  Extent first, count;
};

constexpr bool kHasMasks = kVectorBytes == 64;

// For each tap of a row, a bit for each lane in which it falls within the row.
struct Edges {
  static constexpr int kMostTaps = 8;
  std::uint16_t inside[kMostTaps];
};

// Pixels that follow each other in a slice of a feature map, and their lanes in a staged vector.
struct Window {
  Index staged, pixel;  // both within their slice
  int count;            // how many to read or write: a whole vector where that does no harm
  int plain = 0;        // how many whole vectors from here on lie in the stage as in the map
  int pixels = 0;       // of the output, how many of those are its own
  Edges edges{};
  LaneBytes to_stage = LaneBytes{} - 1;  // each lane's pixel, or -1
  LaneBytes to_map{};                    // each pixel's lane
};

// The windows of a piece's rows, which serve every slice and image.
struct Windows {
  Index first_row, rows;       // of the piece for which they were made
  std::vector<Window> input;   // in the stage's order, with one or more for each of its vectors
  std::vector<Window> output;  // one for each vector of first taps
  // For the piece at hand, what to add to a window's pixel.
  Index input_shift = 0, output_shift = 0;
};

struct Tile {
  Index staged[kTileVectors];  // where each vector's first tap is, within a stage channel
  int turns[kTileVectors];     // which of the layout's tables of taps it takes
  Edges edges[kTileVectors];
  Index place[kTileVectors];  // its first pixel, in the target's first channel
  const Window* windows[kTileVectors];

  bool plain() const { return windows[0]->plain >= kTileVectors; }
};

// The lines of kTile that a block's rows take in a chunk. An odd number spreads the blocks over the
// cache's sets.
inline Index block_lines(Index rows, Index chunk) { return rows * chunk | 1; }

class StageLayout {
 public:
  StageLayout(const ConvCall& call, int threads) : call_(call) {
    for (int a = 0; a < 3; ++a) axes_[a] = make_axis(a);
    for (int a = 1; a < 3; ++a) grain_[a] = call.pool != Pool::none && whole()[a] > 1 ? 2 : 1;
    lay_out_rows();
    const Index rows = kLanes / std::gcd<Index>(call.size_out[2], kLanes);  // fill whole vectors
    if (gapless() && rows <= 4 && whole()[2] % rows == 0) grain_[2] = std::max(grain_[2], rows);
    cut_into_pieces(threads);
    // A plane holds all that the last vector reads. Its dropped lanes are multiplied by zero in the
    // weights' gradient, so a NaN that an earlier call left behind the plane would spoil that.
    const Index last = (piece_[2] - 1) * pitch_ + call.size_out[2] - 1;
    const Index end = pitch_ > call.size_out[2] ? last + kLanes : round_up(last + 1, kLanes);
    plane_ = round_up(lead_ + end + axes_[1].halo * pitch_ + axes_[2].halo - left_, kLanes);
    slice_ = phases(1) * phases(2) * plane_;
    image_ = phases(0) * (piece_[1] + axes_[0].halo) * slice_;
    channel_ = (piece_[0] * image_ / kLanes | 1) * kLanes;  // odd, to spread over the cache's sets
    for (Index turn = 0; turn <= (ring_ ? axes_[0].halo : 0); ++turn) add_taps(turn);
  }

  // A turn is the number of a slice's taps that wrap around the ring.
  int turns() const { return int(taps_.size()); }
  const std::vector<Index>& taps(int turn) const { return taps_[turn]; }
  bool masks_tap(int x) const { return masks_ && axes_[2].taps[x].shift != left_; }
  // Whether no lane falls between rows.
  bool gapless() const { return aligned_ || pitch_ == call_.size_out[2]; }
  bool masks() const { return masks_; }
  Index channel_step() const { return channel_; }
  Index slice_size() const { return slice_; }
  Index pieces() const { return volume(cuts_); }
  const Extent& largest_piece() const { return piece_; }

  // Returns where the first taps of a piece's slice start in a stage channel, and their turn.
  std::pair<Index, int> first_taps(const Piece& piece, Index image, Index z) const {
    const Index slot = slot_of(piece, z);
    return {slice_at(image, 0, slot), int(std::max<Index>(0, slot + 1 - piece_[1]))};
  }

  // How many of a piece's first slices are in the stage, if that holds the piece before it.
  Index slices_shared(const Piece& piece) const {
    return ring_ && piece.first[1] > 0 ? axes_[0].halo : 0;
  }

  // The part of the input that a piece reads after `skipped` slices, for one group.
  Region input_of(const Piece& piece, Index skipped, Index group) const {
    const auto range = [&](int a, Index first, Index end) {
      const auto at = [&](Index position) {
        return std::clamp<Index>((position * call_.stride[a] - call_.padding[a]) / call_.spread[a],
                                 0, call_.size_in[a]);
      };
      return std::pair(at(first), at(end + axes_[a].halo) - at(first));
    };
    const auto [z, slices] = range(0, piece.first[1] + skipped, piece.first[1] + piece.count[1]);
    const auto [y, rows] = range(1, piece.first[2], piece.first[2] + piece.count[2]);
    const Index width = call_.size_in[2], area = call_.size_in[1] * width;
    const Index plane = volume(call_.size_in), channels = call_.fields_in * call_.form->source_size;
    const Index start = (piece.first[0] * call_.groups + group) * channels * plane;
    const Index images = call_.groups == 1 ? piece.count[0] : 1;
    if (slices * rows * width == plane) return {start, images * channels * plane, 1, 0};
    if (rows * width == area) return {start + z * area, slices * area, images * channels, plane};
    return {start + z * area + y * width, rows * width, images * channels, plane, slices, area};
  }

  Piece piece(Index index) const {
    Piece piece;
    for (int a : {1, 2, 0}) {
      const Index cut = index % cuts_[a], grains = whole()[a] / grain_[a];
      piece.first[a] = grains * cut / cuts_[a] * grain_[a];
      piece.count[a] = grains * (cut + 1) / cuts_[a] * grain_[a] - piece.first[a];
      index /= cuts_[a];
    }
    return piece;
  }

  // Calls body(place in a stage channel, the input's slice or -1 for zeros) for one image's slices.
  template <typename Body>
  void for_slices(const Piece& piece, Index image, Index skipped, Body body) const {
    for (Index phase = 0; phase < phases(0); ++phase)
      for (Index z = skipped; z < piece.count[1] + axes_[0].halo; ++z)
        body(slice_at(image, phase, slot_of(piece, z)), source_of(0, phase, piece.first[1] + z));
  }

  // Returns a piece's windows, which it adds to `known` if need be. Pieces that lie well inside the
  // map share theirs.
  const Windows& windows_of(const Piece& piece, std::vector<Windows>& known) const {
    const Index first = piece.first[2], rows = piece.count[2], spread = call_.spread[1];
    for (Windows& windows : known) {
      const Index moved = first - windows.first_row;
      if (windows.rows != rows || moved % spread) continue;
      if (moved && !(is_inside(first, rows) && is_inside(windows.first_row, rows))) continue;
      windows.input_shift = moved / spread * call_.stride[1] * call_.size_in[2];
      windows.output_shift = moved * call_.size_out[2];
      return windows;
    }
    Windows& windows = known.emplace_back(Windows{first, rows, {}, {}});
    windows.input.reserve(slice_ / kLanes), windows.output.reserve(plane_ / kLanes);
    for (Index y_phase = 0; y_phase < phases(1); ++y_phase)
      for (Index x_phase = 0; x_phase < phases(2); ++x_phase) add_input(windows, y_phase, x_phase);
    add_output(windows);
    count_plain(windows.input), count_plain(windows.output);
    return windows;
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

  // Whether these rows of the output read no padding above or below, nor the input's last vector.
  bool is_inside(Index first, Index rows) const {
    const Index end = (first + rows + axes_[1].halo) * call_.stride[1] - call_.padding[1];
    return first * call_.stride[1] >= call_.padding[1] &&
           ceil_div(end, call_.spread[1]) + ceil_div(kLanes, call_.size_in[2]) <= call_.size_in[1];
  }

  Index phases(int a) const { return axes_[a].phases.size(); }
  Extent whole() const { return {call_.batch, call_.size_out[0], call_.size_out[1]}; }

  Index slots() const { return piece_[1] + axes_[0].halo; }
  Index slot_of(const Piece& piece, Index z) const {
    return ring_ ? (piece.first[1] + z) % slots() : z;
  }
  Index slice_at(Index image, Index phase, Index slot) const {
    return image * image_ + (phase * slots() + slot) * slice_;
  }

  void add_taps(Index turn) {
    std::vector<Index>& taps = taps_.emplace_back();
    for (const Tap& z : axes_[0].taps) {
      const Index slot = z.shift + turn > axes_[0].halo ? z.shift - slots() : z.shift;
      for (const Tap& y : axes_[1].taps)
        for (const Tap& x : axes_[2].taps)
          taps.push_back(slice_at(0, z.phase, slot) + (y.phase * phases(2) + x.phase) * plane_ +
                         lead_ + y.shift * pitch_ + x.shift - left_);
    }
  }

  bool steps_by_one(int a) const { return call_.stride[a] == 1 && call_.spread[a] == 1; }

  void lay_out_rows() {
    const Index width = call_.size_out[2], halo = axes_[2].halo;
    const bool keeps_width =
        steps_by_one(2) && 2 * call_.padding[2] == halo && call_.size_in[2] == width;
    masks_ = kHasMasks && keeps_width && halo > 0 && call_.form->shape[2] <= Edges::kMostTaps;
    if (masks_ || (keeps_width && halo == 0)) {
      pitch_ = width, left_ = halo / 2, flat_ = steps_by_one(1);
      const Index above = axes_[1].halo / 2 * pitch_;
      lead_ = round_up(above + left_, kLanes) - above;  // so that the centre taps are aligned
      columns_.emplace_back(width);
      return std::iota(columns_[0].begin(), columns_[0].end(), 0);
    }
    if (keeps_width && width % kLanes == 0 && halo / 2 <= kLanes) {
      aligned_ = true, pitch_ = width + kLanes, left_ = halo / 2, lead_ = kLanes;
      columns_.emplace_back(pitch_, -1);
      return std::iota(&columns_[0][0], &columns_[0][width], 0);
    }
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
    constexpr Index kBudget = (192 << 10) / sizeof(real), kMostPixels = 2048;
    const Extent all = whole(), border{0, axes_[0].halo, axes_[1].halo};
    const Index unpooled =
        call_.pool == Pool::none ? 0 : call_.fields_out * call_.form->target_size * pitch_;
    const Index row = std::max(unpooled, call_.fields_in * call_.form->components() * phases(0) *
                                             phases(1) * phases(2) * pitch_);
    const Index lanes = aligned_ ? call_.size_out[2] : pitch_, image = all[1] * all[2] * lanes;
    const bool rolls = phases(0) == 1 && 0 < border[1] && border[1] <= 4;
    const Index least_rows =
        std::max({grain_[2], 4 * border[2], ceil_div(border[2] ? 3 * kTile : 3 * kTile / 2, lanes)});
    const Index thin = ceil_div(2 * kTile, all[2] * lanes);
    const Extent least{ceil_div(3 * kTile, image), std::max(grain_[1], rolls ? thin : 4 * border[1]),
                       least_rows};
    cuts_ = {ceil_div(all[0], ceil_div(8 * kTile, image)), 1, 1};
    const auto size = [&](int a) { return round_up(ceil_div(all[a], cuts_[a]), grain_[a]); };
    const auto staged = [&](int a) { return size(a) + border[a]; };
    // Short pieces share their windows, and balance the threads better.
    if (const Index most = std::max(least[2], kMostPixels / lanes); all[2] > most)
      cuts_[2] = ceil_div(all[2], most);
    while (staged(0) * staged(1) * staged(2) * row > kBudget) {
      const bool images = size(0) > least[0], slices = size(1) > least[1],
                 rows = size(2) > round_up(least[2], grain_[2]);
      if (!images && !slices && !rows) break;
      ++cuts_[images ? 0 : slices && (rolls || !rows || size(1) >= size(2)) ? 1 : 2];
    }
    // With few pieces, give every thread the same number.
    const auto jobs = [&] { return pieces() * call_.groups; };
    for (int a = 0; a < 3; ++a)
      while (jobs() < 8 * threads && jobs() % threads && cuts_[a] < all[a] / grain_[a] &&
             (a < 2 || size(a) * lanes > 3 * kTile / 2))
        ++cuts_[a];
    piece_ = {size(0), size(1), size(2)};
    ring_ = rolls && cuts_[1] > 1;
  }

  static Window plain_window(Index staged, Index pixel) {
    const LaneBytes numbers = __builtin_convertvector(lane_numbers(), LaneBytes);
    return {staged, pixel, kLanes, 1, kLanes, {}, numbers, numbers};
  }

  static void count_plain(std::vector<Window>& windows) {
    for (std::size_t i = windows.size() - 1; i > 0; --i)
      if (windows[i - 1].plain) windows[i - 1].plain += windows[i].plain;
  }

  // For a vector whose first lane is in column x.
  Edges edges_at(Index x) const {
    Edges edges{};
    const auto below = [](Index lane) { return (1u << std::clamp<Index>(lane, 0, kLanes)) - 1; };
    for (std::size_t t = 0; t < axes_[2].taps.size(); ++t) {
      const Index shift = axes_[2].taps[t].shift - left_;
      for (Index row = -x; row < kLanes; row += pitch_)
        edges.inside[t] |= below(row + pitch_ - std::max<Index>(shift, 0)) &
                           ~below(row - std::min<Index>(shift, 0));
    }
    return edges;
  }

  void add_input(Windows& windows, Index y_phase, Index x_phase) const {
    const Index width = call_.size_in[2], area = call_.size_in[1] * width;
    const Index start = (y_phase * phases(2) + x_phase) * plane_, *columns = &columns_[x_phase][0];
    const auto row_of = [&](Index y) {
      const bool staged = 0 <= y && y < windows.rows + axes_[1].halo;
      return staged ? source_of(1, y_phase, windows.first_row + y) : -1;
    };
    Index y = -ceil_div(lead_, pitch_), x = -y * pitch_ - lead_;
    const Index top = windows.first_row - call_.padding[1];  // the input's row at y = 0, if flat
    const Index first = std::max<Index>(top, 0) * width;
    const Index end = std::min(area, (top + windows.rows + axes_[1].halo) * width);
    for (Index at = 0; at < plane_; at += kLanes) {
      const Index here = (top + y) * width + x;
      const bool plain = first <= here && here + kLanes <= end;
      if (flat_ && (plain || here + kLanes <= first || end <= here)) {
        windows.input.push_back(plain ? plain_window(start + at, here) : Window{start + at, 0, 0});
        for (x += kLanes; x >= pitch_; x -= pitch_) ++y;
        continue;
      }
      Index row = row_of(y);
      if (aligned_) {
        windows.input.push_back(row >= 0 && x < width ? plain_window(start + at, row * width + x)
                                                      : Window{start + at, 0, 0});
        if ((x += kLanes) == pitch_) x = 0, ++y;
        continue;
      }
      Window* window = &windows.input.emplace_back(Window{start + at, 0, 0});
      for (int lane = 0; lane < kLanes; ++lane) {
        if (row >= 0 && columns[x] >= 0) {
          const Index pixel = row * width + columns[x];
          if (window->count && pixel >= window->pixel + kLanes)
            window = &windows.input.emplace_back(Window{start + at, 0, 0});
          if (!window->count)
            window->pixel = pixel, window->count = int(std::min<Index>(kLanes, area - pixel));
          window->to_stage[lane] = std::int8_t(pixel - window->pixel);
        }
        if (++x == pitch_) x = 0, row = row_of(++y);
      }
    }
  }

  void add_output(Windows& windows) const {
    const Index width = call_.size_out[2], rows = windows.rows;
    const std::size_t period = width / std::gcd<Index>(width, kLanes);  // of the edges, in vectors
    for (Index y = 0, x = 0; y < rows;) {
      const int room = int(std::min<Index>(kLanes, (rows - y) * width - x));
      const Index staged = y * pitch_ + x, pixel = (windows.first_row + y) * width + x;
      const bool plain = gapless() && room == kLanes;
      Window& window = windows.output.emplace_back(plain ? plain_window(staged, pixel)
                                                         : Window{staged, pixel, room});
      const std::size_t number = windows.output.size() - 1;
      if (masks_)
        window.edges = number < period ? edges_at(x) : windows.output[number - period].edges;
      if (plain) {
        for (x += kLanes; x >= width; x -= width) ++y;
        continue;
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        if (x < width && y < rows) {
          window.to_stage[lane] = std::int8_t(window.pixels);
          window.to_map[window.pixels++] = std::int8_t(lane);
        }
        if (++x == pitch_) x = 0, ++y;
      }
      if (x >= width) x = 0, ++y;
    }
  }

  const ConvCall& call_;
  Axis axes_[3];
  std::vector<std::vector<Index>> columns_;  // the input's, or -1: [phase][position in a row]
  std::vector<std::vector<Index>> taps_;     // [turn][tap]
  Extent cuts_, piece_;
  Extent grain_{1, 1, 1};  // a piece holds whole windows of a pool, and whole vectors if it can
  bool masks_ = false, ring_ = false;
  bool flat_ = false;  // whether the rows follow each other as they do in the map
  bool aligned_ = false;  // whether a vector of zeros lies between rows of whole vectors
  Index lead_ = 0;     // the elements of a plane before its first row
  Index left_ = 0;     // the padding that masks or those zeros stand in for, on each side
  Index pitch_, plane_, slice_, image_, channel_;
};

}  // namespace sanain::SANAIN_VARIANT
