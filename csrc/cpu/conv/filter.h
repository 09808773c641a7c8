// Filters one staged channel with its stencils, at a tile of pixels.
// The common sizes keep their folded taps in registers, and the rest go through memory.
#pragma once

#include "layout.h"
#include "mirrors.h"

namespace sanain::SANAIN_VARIANT {

class Filter {
 public:
  // The stencils of one channel, in the order they are computed: a lone centre tap, then by parity.
  struct Choice {
    std::vector<int> order;
    bool centre = false;
    int counts[8] = {};
    std::vector<real> values;  // each one's folded taps
  };

  struct Job {
    real* tile;
    const int* homes;  // where each stencil's result goes in the tile
    real* spare;       // [tap][kTile]
    const real* staged;
    const Index* spans;  // where each vector's first tap is
    const Edges* edges;
    int vectors;
  };

  Filter(const HarmonicForm& form, const StageLayout& layout, int turn)
      : form_(form), offsets_(layout.taps(turn)), taps_(int(offsets_.size())),
        channel_step_(layout.channel_step()), masks_(layout.masks()), mirrors_(form) {
    run_ = pick();
    if (run_ == through_memory) find_orbits();
  }

  int stencils() const { return mirrors_.stencils(); }
  Index spare_size() const { return orbits_.empty() ? 0 : taps_ * kTile; }

  // `uses` has one entry a stencil.
  Choice choose(const int* uses) const {
    Choice choice;
    for (int parity = kCentre; parity < 1 << mirrors_.axes().size(); ++parity)
      for (int j = 0; j < stencils(); ++j) {
        if (!uses[j] || mirrors_.parity(j) != parity) continue;
        choice.order.push_back(j);
        parity == kCentre ? choice.centre = true : ++choice.counts[parity];
        for (int tap = 0; tap < taps_; ++tap)
          if (mirrors_.tap_parity(tap) == parity)
            choice.values.push_back(real(form_.stencils[j * taps_ + tap]));
      }
    return choice;
  }

  void run(const Choice& choice, const Job& job) const { run_(*this, choice, job); }

 private:
  static constexpr int kCentre = Mirrors::kCentre;
  using Run = void (*)(const Filter&, const Choice&, const Job&);

  // A tap and its mirror images: where they are staged, and where they go when folded.
  struct Orbit {
    int axes;
    Index from[8], to[8];
    int x[8];  // each one's place in its row
  };

  // Loads tap x of a row.
  SANAIN_INLINE Vec load_tap(const real* from, [[maybe_unused]] const Edges& edges,
                             [[maybe_unused]] int x) const {
#ifdef __AVX512F__
    if (masks_) return _mm512_maskz_loadu_ps(edges.inside[x], from);
#endif
    return load_once(from);
  }

  Run pick() const {
    const auto& axes = mirrors_.axes();
    if (axes.empty()) return in_registers<1, 0>;
    const int k = axes[0].size;
    bool regular = std::all_of(axes.begin(), axes.end(), [=](auto a) { return a.size == k; });
    for (int tap = 0; tap < taps_; ++tap)
      regular &= offsets_[tap] == offsets_[tap / k * k] + tap % k;
    if (regular && k == 3 && axes.size() > 1)
      return axes.size() == 2 ? in_registers<3, 2> : in_registers<3, 3>;
    return regular && k == 5 && axes.size() == 2 ? in_registers<5, 2> : through_memory;
  }

  template <int K, int Step = 1, int Taps>
  static SANAIN_INLINE void fold(Vec (&taps)[Taps]) {
    if constexpr (Step < Taps) {
      SANAIN_UNROLL for (int t = 0; t < Taps; ++t) {
        const int distance = (K - 1 - 2 * (t / Step % K)) * Step;
        if (distance <= 0) continue;
        const Vec low = taps[t], high = taps[t + distance];
        taps[t] = high + low;
        taps[t + distance] = high - low;
      }
      fold<K, K * Step>(taps);
    }
  }

  template <int K>
  static constexpr auto kParities = [] {
    std::array<int, K * K * K> parities{};
    for (int t = 0; t < K * K * K; ++t)
      for (int a = 0, rest = t; a < 3; ++a, rest /= K) parities[t] |= (2 * (rest % K) >= K) << a;
    return parities;
  }();

  // For K taps on each of N axes, of which those on the last follow each other in the stage.
  template <int K, int N, int AtOnce = kTileVectors == 4 && K <= 3 && N < 3 ? 2 : 1>
  static void in_registers(const Filter& self, const Choice& choice, const Job& job) {
    constexpr int kTaps = N == 3 ? K * K * K : K * K;
    if constexpr (AtOnce > 1)
      if (job.vectors % AtOnce) return in_registers<K, N, 1>(self, choice, job);
    const Index *const offsets = self.offsets_.data(), next = self.channel_step_ + kLanes;
    const int* ends[1 << N];
    const int* end = job.homes + choice.centre;
    SANAIN_UNROLL for (int parity = 0; parity < 1 << N; ++parity)
      ends[parity] = end += choice.counts[parity];

    for (int first = 0; first < job.vectors; first += AtOnce) {
      Vec taps[AtOnce][kTaps];
      SANAIN_UNROLL for (int v = 0; v < AtOnce; ++v) {
        const real* from = opaque(job.staged + job.spans[first + v]);
        SANAIN_UNROLL for (int t = 0; t < kTaps; t += K) {
          const real* row = from + offsets[t];
          SANAIN_UNROLL for (int x = 0; x < K; ++x)
            taps[v][t + x] = self.load_tap(row + x, job.edges[first + v], x);
          if (N > 0) __builtin_prefetch(row + next);
        }
        fold<K>(taps[v]);
      }
      const int* home = job.homes;
      const real* values = choice.values.data();
      real* const to = opaque(job.tile + first * kLanes);
      if (choice.centre) {
        SANAIN_UNROLL for (int v = 0; v < AtOnce; ++v)
          store(to + *home + v * kLanes, taps[v][kTaps / 2]);
        ++home;
      }
      SANAIN_UNROLL for (int parity = 0; parity < 1 << N; ++parity)
        for (; home != ends[parity]; ++home) {
          Vec sums[AtOnce];
          int used = 0;
          SANAIN_UNROLL for (int t = 0; t < kTaps; ++t) {
            if (kParities<K>[t] != parity) continue;
            SANAIN_UNROLL for (int v = 0; v < AtOnce; ++v)
              sums[v] = used ? sums[v] + values[used] * taps[v][t] : values[0] * taps[v][t];
            ++used;
          }
          values += used;
          SANAIN_UNROLL for (int v = 0; v < AtOnce; ++v) store(to + *home + v * kLanes, sums[v]);
        }
    }
  }

  // The folded taps are put in the order of their parities.
  void find_orbits() {
    std::vector<Index> places(taps_);
    for (int parity = 0, place = 0; parity < 8; ++parity)
      for (int tap = 0; tap < taps_; ++tap)
        if (mirrors_.tap_parity(tap) == parity) places[tap] = kTile * place++, ++folded_[parity];
    mirrors_.for_orbits([&](const int* members, int size) {
      Orbit& orbit = orbits_.emplace_back(Orbit{__builtin_ctz(size), {}, {}, {}});
      for (int i = 0; i < size; ++i) {
        orbit.from[i] = offsets_[members[i]], orbit.to[i] = places[members[i]];
        orbit.x[i] = members[i] % int(form_.shape[2]);
      }
    });
  }

  template <int Size>
  void fold_orbit(const Orbit& orbit, const Job& job) const {
    for (int v = 0; v < job.vectors; ++v) {
      const real* from = opaque(job.staged + job.spans[v]);
      real* to = opaque(job.spare + v * kLanes);
      Vec taps[Size];
      SANAIN_UNROLL for (int i = 0; i < Size; ++i)
        taps[i] = load_tap(from + orbit.from[i], job.edges[v], orbit.x[i]);
      fold<2>(taps);
      SANAIN_UNROLL for (int i = 0; i < Size; ++i) store(to + orbit.to[i], taps[i]);
    }
  }

  template <int Vectors>
  void apply_to_folded(const Choice& choice, const Job& job) const {
    const int* home = job.homes + choice.centre;
    const real *values = choice.values.data(), *folded = job.spare;
    for (int parity = 0; parity < 8; folded += folded_[parity++] * kTile)
      for (int j = 0; j < choice.counts[parity]; ++j, ++home) {
        Vec sums[Vectors] = {};
        for (const real* tap = folded; tap != folded + folded_[parity] * kTile;
             tap += kTile, ++values)
          SANAIN_UNROLL for (int v = 0; v < Vectors; ++v) sums[v] +=
              *values * load(tap + v * kLanes);
        SANAIN_UNROLL for (int v = 0; v < Vectors; ++v)
            store(job.tile + *home + v * kLanes, sums[v]);
      }
  }

  static void through_memory(const Filter& self, const Choice& choice, const Job& job) {
    for (const Orbit& orbit : self.orbits_) switch (orbit.axes) {
        case 0: self.fold_orbit<1>(orbit, job); break;
        case 1: self.fold_orbit<2>(orbit, job); break;
        case 2: self.fold_orbit<4>(orbit, job); break;
        default: self.fold_orbit<8>(orbit, job);
      }
    for (int v = 0; choice.centre && v < job.vectors; ++v)
      store(job.tile + *job.homes + v * kLanes,
            load(job.staged + job.spans[v] + self.offsets_[self.taps_ / 2]));
    if (job.vectors == kTileVectors) return self.apply_to_folded<kTileVectors>(choice, job);
    if (job.vectors == kTileVectors / 2) return self.apply_to_folded<kTileVectors / 2>(choice, job);
    Job one = job;
    for (int v = 0; v < job.vectors; ++v, one.tile += kLanes, one.spare += kLanes)
      self.apply_to_folded<1>(choice, one);
  }

  const HarmonicForm& form_;
  const std::vector<Index>& offsets_;
  const int taps_;
  const Index channel_step_;
  const bool masks_;
  const Mirrors mirrors_;
  Run run_;
  std::vector<Orbit> orbits_;
  int folded_[8] = {};  // how many taps have each parity
};

}  // namespace sanain::SANAIN_VARIANT
