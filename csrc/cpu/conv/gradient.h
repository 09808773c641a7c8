// The gradient of a slab's matrices: rows · partner, summed over the pixels.
//
// A vector of it holds a few columns, each at a `run` of pixels: kLanes columns at one pixel in a
// wide layer, and fewer columns at more pixels where those would leave lanes empty. While a job
// runs, each element of the gradient is therefore `run` partial sums.
#pragma once

#include "weights.h"

namespace sanain::SANAIN_VARIANT {

// sum += b · (`Run` elements of a, repeated across the lanes).
template <int Run>
struct RunProducts {
  static SANAIN_INLINE Vec add(Vec sum, const real* a, Vec b) {
#ifdef __AVX512F__
    if constexpr (Run == 4) return sum + _mm512_maskz_broadcast_f32x4(0xffff, _mm_loadu_ps(a)) * b;
#endif
    typedef std::uint64_t Words __attribute__((vector_size(kVectorBytes)));
    std::uint64_t word;
    std::memcpy(&word, a, sizeof(word));
    return sum + Vec(Words{} + word) * b;
  }
};

class Gradient {
 public:
  // Returns the run that should be fastest, by an estimate of cycles for a vector of pixels.
  static int run_for(const ConvCall& call) {
    if (!call.partner) return 1;
    const bool halves = RowMaker::rounds(call);
    int best = 1;
    double least = INFINITY;
    for (int run : {1, 2, 4, kLanes}) {
      if (run != 1 && run != kLanes && kLanes / run < 4) continue;
      double cycles = 0, vectors = 0;
      for (const auto& [products, rows] : call.form->blocks) {
        const Index across = ceil_div(products * call.fields_out * run, kLanes);
        const double each = run == kLanes ? 0.8 : across == 1 ? 0.8 : across == 2 ? 0.55 : 0.5;
        cycles += rows * across * (kLanes / run) * each / (halves && run == 1 ? 2 : 1);
        vectors += rows * across;
      }
      const bool cached = vectors * call.fields_in * kVectorBytes <= 256 << 10;
      cycles += vectors * (cached ? 2 : 6) / kTileVectors;
      if (cycles < least) least = cycles, best = run;
    }
    return best;
  }

  Gradient(const ConvCall& call, const RowMaker& rows, Index fields, int run)
      : rows_(rows), matrices_(call, rows, fields, kLanes / run), run_(run),
        halves_(rows.halves() && run == 1), columns_(call.form->products() * fields),
        // A panel is read in whole vectors, which may run past the last column. The odd number
        // of vectors spreads the pixels over the cache's sets.
        padded_columns_((ceil_div(columns_ + kLanes, kLanes) | 1) * kLanes) {}

  const Matrices& matrices() const { return matrices_; }
  Index partner_size() const { return padded_columns_ * kTile; }

  // Whether the partner stays [column][kTile]. Otherwise `arrange` must follow.
  bool takes_columns() const { return run_ == kLanes; }

  // Takes `columns`, which it may overwrite, to partner[pixel / run][column][run].
  template <int Vectors>
  void arrange(real* partner, real* columns) const {
    if (halves_) pair_pixels<Vectors>(columns, columns, columns_);
    with_run([&](auto run) {
      const Index step = padded_columns_ * run;
      for (Index column = 0; column < columns_; column += kLanes / run)
        for (int v = 0; v < (halves_ ? ceil_div(Vectors, 2) : Vectors); ++v)
          transpose_runs<run>(partner + v * kLanes * padded_columns_ + column * run, step,
                              columns + column * kTile + v * kLanes);
    });
  }

  // Adds a chunk's rows · partner. `spare` has room for the rows. It calls between() for each panel.
  // With `fresh`, which needs a run of 1, the gradient starts from this tile.
  template <int Vectors, typename Between>
  void add(real* grad, const real* partner, const real* rows, real* spare, Index chunk,
           bool fresh, Between& between) const {
    grad += chunk * matrices_.chunk_size() * run_;
    if (halves_) pair_pixels<Vectors>(spare, rows, rows_.rows_size() / kTile);
    for (const Panel& p : matrices_.panels()) {
      between();
      const int depth = int(matrices_.depth(p, chunk));
      const real* const block = (halves_ ? spare : rows) + p.first_line * kTile;
      real* const to = grad + p.offset * run_;
      if (takes_columns()) add_dots<Vectors>(to, partner + p.first_column * kTile, block, p, depth);
      else add_panel(to, partner + p.first_column * run_, block, p, depth, Vectors, fresh);
    }
  }

  // Adds up each element's partial sums. It overwrites them.
  void close(real* grad, real* partial) const {
    for (Index run = run_; run > 1; run /= 2) {
      real* const to = run == 2 ? grad : partial;
      for (Index i = 0; i < matrices_.size() * run / 2; i += kLanes)
        store(to + i, pair_sums(load(partial + 2 * i), load(partial + 2 * i + kLanes)));
    }
  }

 private:
  using Panel = Matrices::Panel;

  // Calls body(the run as a constant), unless it is kLanes.
  template <typename Body>
  SANAIN_INLINE void with_run(Body body) const {
    if constexpr (kLanes >= 16)
      if (run_ == 4) return body(std::integral_constant<int, 4>{});
    if constexpr (kLanes >= 8)
      if (run_ == 2) return body(std::integral_constant<int, 2>{});
    body(std::integral_constant<int, 1>{});
  }

  // Rounds each line to bfloat16 and packs it into half as many vectors, two pixels a lane.
  template <int Vectors>
  static void pair_pixels(real* to, const real* from, Index lines) {
    for (; lines > 0; --lines, to += kTile, from += kTile)
      pair_lines(to, from, Vectors, kLanes, kLanes);
  }

  template <int Run, int Half, int... I>
  static SANAIN_INLINE Vec zip_runs(Vec a, Vec b, std::integer_sequence<int, I...>) {
    return shuffle<(Half * kLanes / 2 + I / Run / 2 * Run + I % Run + I / Run % 2 * kLanes)...>(a, b);
  }

  // Transposes a square whose elements are runs, and whose rows are vectors kTile apart.
  template <int Run>
  static SANAIN_INLINE void transpose_runs(real* to, Index to_step, const real* from) {
    constexpr int kSide = kLanes / Run;
    constexpr auto kNumbers = std::make_integer_sequence<int, kLanes>{};
    Vec rows[kSide], mixed[kSide];
    SANAIN_UNROLL for (int i = 0; i < kSide; ++i) rows[i] = load(from + i * kTile);
    SANAIN_UNROLL for (int round = 0; round < __builtin_ctz(kSide); ++round) {
      SANAIN_UNROLL for (int i = 0; i < kSide / 2; ++i) {
        mixed[2 * i] = zip_runs<Run, 0>(rows[i], rows[i + kSide / 2], kNumbers);
        mixed[2 * i + 1] = zip_runs<Run, 1>(rows[i], rows[i + kSide / 2], kNumbers);
      }
      SANAIN_UNROLL for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
    }
    SANAIN_UNROLL for (int i = 0; i < kSide; ++i) store(to + i * to_step, rows[i]);
  }

  void add_panel(real* grad, const real* partner, const real* rows, const Panel& p, int depth,
                 int vectors, bool fresh) const {
    const Index pixels = (halves_ ? ceil_div(vectors, 2) : vectors) * kLanes;
    Product product{rows, run_, partner, padded_columns_ * run_, grad, p.step * run_,
                    pixels / run_, !fresh};
    for (int left = p.step * run_ / kLanes; left > 0;) {
      const int across = int(ceil_div(left, ceil_div(left, kPanelVectors)));
      with_run([&](auto run) {
        if constexpr (run > 1) return add_vectors<RunProducts<run>>(product, across, depth);
        if constexpr (kHasHalves)
          if (halves_) return add_vectors<PairProducts>(product, across, depth);
        add_vectors<PlainProducts>(product, across, depth);
      });
      product.b += across * kLanes, product.c += across * kLanes, left -= across;
    }
  }

  template <typename Products>
  static void add_vectors(const Product& product, int across, int depth) {
    switch (across) {
      case 1: return multiply<Vec, 1, kTile, Products>(product, depth);
      case 2: return multiply<Vec, 2, kTile, Products>(product, depth);
      case 3: return multiply<Vec, 3, kTile, Products>(product, depth);
      default: multiply<Vec, kPanelVectors, kTile, Products>(product, depth);
    }
  }

  template <int Vectors>
  static void add_dots(real* grad, const real* partner, const real* rows, const Panel& p,
                       int depth) {
    int c = 0;
    for (; c + 2 <= p.columns; c += 2)
      add_dots<Vectors, 2>(grad + c * kLanes, p.step * kLanes, partner + c * kTile, rows, depth);
    if (c < p.columns)
      add_dots<Vectors, 1>(grad + c * kLanes, p.step * kLanes, partner + c * kTile, rows, depth);
  }

  template <int Vectors, int Columns>
  static SANAIN_INLINE void add_dots(real* grad, Index step, const real* partner, const real* rows,
                                     int depth) {
    Vec columns[Columns][Vectors];
    SANAIN_UNROLL for (int c = 0; c < Columns; ++c)
      SANAIN_UNROLL for (int v = 0; v < Vectors; ++v)
        columns[c][v] = load(partner + c * kTile + v * kLanes);
    for (; depth > 0; --depth, rows += kTile, grad += step) {
      Vec row[Vectors];
      SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) row[v] = load_once(rows + v * kLanes);
      SANAIN_UNROLL for (int c = 0; c < Columns; ++c) {
        Vec sum = load(grad + c * kLanes);
        SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) sum += row[v] * columns[c][v];
        store(grad + c * kLanes, sum);
      }
    }
  }

  const RowMaker& rows_;
  const Matrices matrices_;
  const int run_;
  const bool halves_;  // whether its products take bfloat16
  const Index columns_, padded_columns_;
};

}  // namespace sanain::SANAIN_VARIANT
