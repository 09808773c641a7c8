// Places a chain: cuts its calls into legs, and gives each map a place in one block of memory.
// sanain_fast/fusion has decided which layers each call holds.
#pragma once

#include <algorithm>

#include "api/chain.h"

namespace sanain {

class ChainPlacement {
 public:
  ChainPlacement(Index batch, Index element_bytes, std::vector<ChainMap> maps,
                 const std::vector<Link>& links, int threads)
      : chain_{batch, element_bytes, 0, std::move(maps), {}}, threads_(threads),
        offsets_(chain_.maps.size()) {
    cut_into_legs(links);
    place_maps();
  }

  Index bytes() const { return shared_bytes_ + workers_ * chain_.own_step + kLine; }
  const std::vector<Leg>& legs() const { return chain_.legs; }

  // Returns the chain for one run. The caller gives the `external` maps their memory.
  Chain within(void* memory) const {
    Chain chain = chain_;
    char* const start = static_cast<char*>(memory) + -std::uintptr_t(memory) % kLine;
    for (std::size_t i = 0; i < offsets_.size(); ++i)
      chain.maps[i].data = start + offsets_[i] + (chain.maps[i].own ? shared_bytes_ : 0);
    return chain;
  }

 private:
  static constexpr Index kLine = 64;

  // Legs.

  // A worker takes enough samples to fill its tiles, but few enough that all workers stay busy.
  Index samples_for(const Link& link) const {
    constexpr Index kPixels = 256;
    const Index pixels =
        std::max(volume(chain_.maps[link.input].size), volume(chain_.maps[link.output].size));
    const auto keeps_all_busy = [&](Index samples) {
      return chain_.batch % (samples * threads_) == 0 || chain_.batch >= 4 * samples * threads_;
    };
    Index samples = 1;
    while (samples * pixels < kPixels && keeps_all_busy(2 * samples)) samples *= 2;
    return keeps_all_busy(samples) ? samples : 0;
  }

  void cut_into_legs(const std::vector<Link>& links) {
    for (const Link& link : links) {
      const Index samples = samples_for(link);
      if (!samples || chain_.legs.empty() || chain_.legs.back().samples != samples)
        chain_.legs.push_back({{}, samples});
      chain_.legs.back().links.push_back(link);
      if (samples) workers_ = threads_;
    }
  }

  // Memory.

  // Hands out the lowest addresses that are free at a time. The times must not fall.
  class Arena {
   public:
    Index take(Index bytes, int now, int until) {
      const auto over = [=](const Block& block) { return block.until < now; };
      blocks_.erase(std::remove_if(blocks_.begin(), blocks_.end(), over), blocks_.end());
      bytes = (bytes + kLine - 1) / kLine * kLine;
      Index start = 0;
      auto next = blocks_.begin();
      for (; next != blocks_.end() && next->start < start + bytes; ++next) start = next->end;
      blocks_.insert(next, {start, start + bytes, until});
      size_ = std::max(size_, start + bytes);
      return start;
    }

    Index size() const { return size_; }

   private:
    struct Block {
      Index start, end;
      int until;
    };

    std::vector<Block> blocks_;
    Index size_ = 0;
  };

  // A map that never leaves its leg is a worker's own, and lives from link to link. The others
  // hold the whole batch, and live from leg to leg.
  void place_maps() {
    struct Time {
      int leg, link;
    };
    std::vector<Time> last_read(chain_.maps.size());
    const auto for_links = [&](auto body) {
      Time now{0, 0};
      for (; now.leg < int(chain_.legs.size()); ++now.leg)
        for (const Link& link : chain_.legs[now.leg].links) body(link, now), ++now.link;
    };
    for_links([&](const Link& link, Time now) {
      last_read[link.output] = last_read[link.input] = now;
      if (link.residual >= 0) last_read[link.residual] = now;
    });
    Arena shared, own;
    for_links([&](const Link& link, Time now) {
      ChainMap& map = chain_.maps[link.output];
      if (map.external) return;
      const Time end = last_read[link.output];
      const Index bytes = map.elements() * chain_.element_bytes;
      map.own = end.leg == now.leg;
      offsets_[link.output] =
          map.own ? own.take(bytes * chain_.legs[now.leg].samples, now.link, end.link)
                  : shared.take(bytes * chain_.batch, now.leg, end.leg);
    });
    shared_bytes_ = shared.size(), chain_.own_step = own.size();
  }

  Chain chain_;
  const int threads_;
  std::vector<Index> offsets_;  // of each map, in bytes
  Index workers_ = 0, shared_bytes_ = 0;
};

}  // namespace sanain
