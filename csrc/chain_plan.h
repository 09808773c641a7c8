// Plans a chain: joins neighbouring layers into one kernel's call, cuts the calls into legs, and
// gives each map a place in one block of memory.
#pragma once

#include <algorithm>

#include "api/chain.h"

namespace sanain {

class ChainPlan {
 public:
  // Map 0 is the input, and the last link's output is the result.
  ChainPlan(Index batch, Index element_bytes, std::vector<ChainMap> maps,
            const std::vector<Link>& links, int threads)
      : chain_{batch, element_bytes, 0, std::move(maps), {}}, threads_(threads),
        result_(links.back().output), readers_(chain_.maps.size()), offsets_(chain_.maps.size()) {
    for (const Link& link : links) for_operands(link, [&](int map) { ++readers_[map]; });
    cut_into_legs(joined(links));
    place_maps();
  }

  Index bytes() const { return shared_bytes_ + workers_ * chain_.own_step + kLine; }
  const std::vector<Leg>& legs() const { return chain_.legs; }

  const Chain& chain(void* input, void* result, void* memory) {
    char* const start = static_cast<char*>(memory) + -std::uintptr_t(memory) % kLine;
    for (std::size_t i = 0; i < offsets_.size(); ++i)
      chain_.maps[i].data = start + offsets_[i] + (chain_.maps[i].own ? shared_bytes_ : 0);
    chain_.maps[0].data = static_cast<char*>(input);
    chain_.maps[result_].data = static_cast<char*>(result);
    return chain_;
  }

 private:
  static constexpr Index kLine = 64;

  template <typename Body>
  static void for_operands(const Link& link, Body body) {
    body(link.input);
    if (link.residual >= 0) body(link.residual);
  }

  // Joining. A call has these steps in this order, and two calls join if theirs do not overlap.

  enum Step { kNorm = 1, kSum = 2, kActivation = 4, kPool = 8 };

  static int steps(const Fieldwise& f, const Link& link, Pool pool) {
    return kNorm * (f.weight || f.bias || f.mean) | kSum * (link.residual >= 0) |
           kActivation * (f.activation != Activation::none) | kPool * (pool != Pool::none);
  }

  static int steps(const Link& link) {
    if (const auto* conv = std::get_if<ConvCall>(&link.call))
      return steps(conv->epilogue, link, conv->pool);
    const FieldNorm& call = std::get<FieldNorm>(link.call);
    return steps(call.fieldwise(), link, call.pool);
  }

  // Whether a convolution could apply it, channel by channel.
  static bool by_channel(const FieldNorm& call) {
    return !call.to_samples && (call.shift_all || !(call.mean || call.bias));
  }

  static bool pools_in_pieces(const Extent& size) {
    return std::all_of(size.begin(), size.end(), [](Index n) { return n == 1 || n % 2 == 0; });
  }

  // Makes `first` do what `second` does to its output too, if it can.
  static bool append(Link& first, const Link& second) {
    const auto* next = std::get_if<FieldNorm>(&second.call);
    if (!next || std::holds_alternative<Upsampling>(first.call)) return false;
    const int added = steps(second), all = steps(first) | added;
    if (steps(first) >= (added & -added)) return false;
    const auto take = [&](auto& to, Pool& pool) {
      if (added & kNorm)
        to.weight = next->weight, to.bias = next->bias, to.mean = next->mean,
        to.variance = next->variance, to.eps = next->eps;
      if (added & kSum) first.residual = second.residual;
      if (added & kActivation) to.activation = next->activation;
      pool = next->pool, first.output = second.output;
    };
    if (auto* conv = std::get_if<ConvCall>(&first.call)) {
      if (!by_channel(*next) || conv->form->target_size != next->field_size) return false;
      if (all & kPool && (all & kSum || !pools_in_pieces(next->size))) return false;
      take(conv->epilogue, conv->pool);
      return true;
    }
    FieldNorm& norm = std::get<FieldNorm>(first.call);
    if (norm.field_size != next->field_size || norm.shift_all != next->shift_all) return false;
    take(norm, norm.pool);
    if (added & kActivation)
      norm.samples = next->samples, norm.to_samples = next->to_samples,
      norm.from_samples = next->from_samples;
    return true;
  }

  // Makes `first` the convolution `second`, with itself as the prologue, if it can.
  static bool prepend(Link& first, const Link& second) {
    const auto* norm = std::get_if<FieldNorm>(&first.call);
    const auto* conv = std::get_if<ConvCall>(&second.call);
    if (!norm || !conv || steps(first) & (kSum | kPool) || !by_channel(*norm) ||
        conv->form->source_size != norm->field_size)
      return false;
    ConvCall call = *conv;
    call.input_prologue = norm->fieldwise();
    first = {call, first.input, second.residual, second.output};
    return true;
  }

  std::vector<Link> joined(const std::vector<Link>& links) const {
    std::vector<Link> found;
    for (const Link& link : links) {
      const bool follows =
          !found.empty() && found.back().output == link.input && readers_[link.input] == 1;
      if (!follows || !(append(found.back(), link) || prepend(found.back(), link)))
        found.push_back(link);
    }
    return found;
  }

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
      for_operands(link, [&](int map) { last_read[map] = now; });
    });
    Arena shared, own;
    for_links([&](const Link& link, Time now) {
      if (link.output == result_) return;
      ChainMap& map = chain_.maps[link.output];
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
  const int threads_, result_;
  std::vector<int> readers_;    // of each map
  std::vector<Index> offsets_;  // likewise
  Index workers_ = 0, shared_bytes_ = 0;
};

}  // namespace sanain
