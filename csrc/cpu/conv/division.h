// How a call's work is divided.
//
// Each group's output fields are cut into slabs, so that a tile's sums fit the cache and few pixels
// still occupy many threads. The pieces are dealt into shares, and a group's slabs into teams. A job
// is one share of pieces for one team of slabs.
#pragma once

#include "layout.h"

namespace sanain::SANAIN_VARIANT {

struct Division {
  // `run` is the gradient's: see gradient.h.
  Division(const ConvCall& call, Index pieces, int run, int threads)
      : shares(count_shares(call, pieces, run, threads)), pieces_(pieces),
        hands_(call.partner ? std::min(shares, ceil_div(threads, call.groups)) : shares) {
    constexpr Index kColumns = (256 << 10) / (kTile * sizeof(real));
    const Index fields = call.fields_out, spare = ceil_div(threads, shares * call.groups);
    const Index needed = ceil_div(fields * call.form->products(), kColumns);
    width = ceil_div(fields, round_up(needed, spare));
    width = std::min(fields, round_up(width, width > kLanes ? kLanes : 4));
    slabs = ceil_div(fields, width), teams = std::min(slabs, spare);
  }

  // Each thread starts on its own run of shares. Those halve in size, so that little is left at the
  // end, when a faster thread takes over the others' last ones.
  Index first_piece(Index share) const {
    const Index each = shares / hands_, hand = share / each, number = share % each;
    const Index end = pieces_ * (hand + 1) / hands_, count = end - pieces_ * hand / hands_;
    return end - (number ? std::max(each - number, count >> number) : count);
  }

  Index shares;
  Index width;         // of a slab, in fields
  Index slabs, teams;  // of a group

 private:
  // A share has its own gradient, so that the sum's order is fixed. More shares balance the
  // threads better, while each has enough pixels to pay for clearing and adding that gradient.
  static Index count_shares(const ConvCall& call, Index pieces, int run, int all_threads) {
    if (!call.partner) return pieces;
    const Index threads = ceil_div(all_threads, call.groups);
    const Index size = call.groups * call.fields_in * call.fields_out * call.form->entries.size();
    const Index pixels = call.batch * volume(call.size_out);
    const Index most = std::min(pieces, std::max(pixels / 256, (1 << 19) / (size * run)));
    if (most < threads || threads == 1) return std::clamp<Index>(most, 1, threads);
    const Index each = std::min({pixels / (1024 * std::min(run, 4) * threads), (1 << 19) / size,
                                 most / threads});
    return threads * std::clamp<Index>(each, 1, 6);
  }

  const Index pieces_;
  const Index hands_;  // the runs of shares
};

}  // namespace sanain::SANAIN_VARIANT
