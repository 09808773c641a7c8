// A field's rows by loops over tables: each channel is filtered, and a row is a short sum of the
// results. A result that is a whole row by itself is written straight to that row.
#pragma once

#include <numeric>

#include "filter.h"
#include "sums.h"

namespace sanain::SANAIN_VARIANT {

class LoopedRows {
 public:
  LoopedRows(const HarmonicForm& form, const StageLayout& layout, Index chunk, int turn)
      : form_(form), filter_(form, layout, turn), channel_step_(layout.channel_step()),
        chunk_(chunk) {
    const int stencils = filter_.stencils(), rows = int(form_.rows.size());
    const auto channel = [=](const HarmonicForm::Term& term) {
      return std::get<0>(term) * stencils + std::get<1>(term);
    };
    std::vector<int> uses(form_.components() * stencils), owners(uses.size(), -1), summed;
    for (int r = 0; r < rows; ++r) {
      const auto& row = form_.rows[r];
      for (const auto& term : row)
        if (std::get<1>(term) >= 0) uses[channel(term)] = 1;
      const bool alone = row.size() == 1 && std::get<1>(row[0]) >= 0 && std::get<2>(row[0]) == 1;
      if (alone && owners[channel(row[0])] < 0) owners[channel(row[0])] = r;
      else summed.push_back(r);
    }
    for (int c = 0; c < form_.components(); ++c)
      choices_.push_back(filter_.choose(&uses[c * stencils]));
    // Sums of equal length follow each other, which keeps the branches predictable.
    const auto rank = [&](int r) {
      const auto& row = form_.rows[r];
      return std::pair(!row.empty() && std::get<1>(row[0]) < 0, row.size());
    };
    std::stable_sort(summed.begin(), summed.end(), [&](int a, int b) { return rank(a) < rank(b); });

    std::vector<int> places(rows), homes(uses.size());
    for (int slot = 0; slot < chunk_; ++slot) {
      int first = 0, spare = 0;
      for (const auto& [products, count] : form_.blocks) {
        for (int r = 0; r < count; ++r) places[first + r] = (spare + slot * count + r) * kTile;
        first += count, spare += int(block_lines(count, chunk_));
      }
      for (int c = 0; c < form_.components(); ++c)
        for (int stencil : choices_[c].order) {
          const int i = c * stencils + stencil;
          homes_.push_back(homes[i] = owners[i] < 0 ? spare++ * kTile : places[owners[i]]);
        }
      SparseSums& sums = sums_.emplace_back();
      for (int r : summed) {
        for (const auto& term : form_.rows[r])
          sums.add_term(std::get<1>(term) < 0 ? places[std::get<0>(term)] : homes[channel(term)],
                        std::get<2>(term));
        sums.end_sum(places[r]);
      }
      filtered_size_ = spare * kTile;
    }
    homes_each_ = homes_.size() / chunk_;
  }

  Index size() const { return filtered_size_ + filter_.spare_size(); }

  // Filters `count` of the tile's vectors, from `first` on.
  void filter(real* rows, const real* staged_field, const Tile& tile, int first, int count,
              Index slot) const {
    real* const to = rows + first * kLanes;
    Filter::Job job{to, homes_.data() + slot * homes_each_, rows + filtered_size_, staged_field,
                    tile.staged + first, tile.edges + first, count};
    for (const Filter::Choice& choice : choices_) {
      if (!choice.order.empty()) filter_.run(choice, job);
      job.homes += choice.order.size(), job.staged += channel_step_;
    }
  }

  template <int Vectors>
  void add_up(real* rows, Index slot) const {
    sums_[slot].apply<Vectors>(rows, rows);
  }

 private:
  const HarmonicForm& form_;
  const Filter filter_;
  const Index channel_step_, chunk_;
  std::vector<Filter::Choice> choices_;  // of each component
  std::vector<int> homes_;               // of the filtered channels: [slot][homes_each_]
  std::vector<SparseSums> sums_;         // of each slot
  Index homes_each_, filtered_size_;
};

}  // namespace sanain::SANAIN_VARIANT
