// The harmonic convolution: [batch, fields_in · source_size, *size_in] to
// [batch, fields_out · target_size, *size_out], with pixels in the lanes.
//
// A worker stages a piece of the input, then goes through it a tile at a time. For each chunk of
// input fields it makes the tile's rows, which never leave the cache, and multiplies them by the
// matrices. With a partner, the same rows also give the weights' gradient. So the backward pass
// is this one pass, over the output's gradient, with the layer's input as the partner.
//
// This file divides the work. Each group's output fields are cut into slabs, so that a tile's sums
// fit the cache and few pixels still occupy many threads. A job is a share of the pieces, for one
// team of a group's slabs.
#include <optional>

#include "../api/steerable_conv.h"
#include "conv_prepared.h"
#include "conv_slab.h"
#include "hash.h"

namespace sanain::SANAIN_VARIANT {
namespace {

class Convolution {
 public:
  Convolution(const ConvPass& pass, int threads)
      : pass_(pass), threads_(threads), layout_(pass, threads), stage_(pass, layout_),
        rows_(pass, layout_), pool_(pass, layout_),
        dots_(takes_dots()), shares_(count_shares()), width_(slab_width()),
        slabs_(ceil_div(pass.fields_out, width_)), teams_(std::min(slabs_, spare_threads())),
        full_(pass, layout_, rows_, width_, dots_),
        packed_size_(pass.output ? full_.weights().size() : 0),
        grad_size_(pass.partner ? full_.grads().size() * (dots_ ? kLanes : 1) : 0) {
    if (const Index rest = pass.fields_out % width_)
      last_.emplace(pass, layout_, rows_, rest, dots_);
  }

  // Packs the matrices on so many threads, unless those that the pass was given are still right.
  std::shared_ptr<PackedWeights> kept_weights(int threads) const {
    const Index count = pass_.groups * group_weights();
    std::vector<std::uint64_t> key{kVectorBytes, sizeof(real), pass_.half_products,
                                   hash(static_cast<const real*>(pass_.weight), count, threads)};
    for (Index number :
         {width_, pass_.groups, pass_.fields_in, pass_.fields_out, pass_.weight_step_in})
      key.push_back(number);
    std::shared_ptr<PackedWeights>& kept = *pass_.kept;
    if (kept && kept->key == key) return kept;
    const std::size_t bytes = parts() * packed_size_ * sizeof(real);
    kept = std::make_shared<PackedWeights>();
    kept->key = key, kept->memory.reset(new char[bytes + 64]);
    prefer_huge_pages(kept->memory.get(), bytes);
    pack(matrices_of(*kept), threads);
    return kept;
  }

  // `kept` may be null.
  void run(const ConvMaps& maps, const PackedWeights* kept) const {
    const Index jobs = shares_ * pass_.groups * teams_, workers = std::min<Index>(threads_, jobs);
    const Index sizes[] = {whole_lines(stage_.size()), rows_.size(),
                           pass_.half_products ? rows_.rows_size() : 0, full_.sums_size(),
                           pass_.partner ? full_.sums_size() : 0,
                           std::max(pass_.form->source_size, pass_.form->target_size) * kTile,
                           pool_.size(width_)};
    const Index each = whole_lines(std::accumulate(std::begin(sizes), std::end(sizes), Index(0)));
    const Index all_grads = shares_ * parts() * grad_size_;
    real* const memory =
        scratch_reals(workers * each + all_grads + (kept ? 0 : parts() * packed_size_));
    real* const grads = memory + workers * each;
    const real* const packed = kept ? matrices_of(*kept) : pack(grads + all_grads, threads_);

    std::vector<Worker> states(workers);
    parallel_for(jobs, threads_, [&](int number, Index job) {
      Worker& worker = states[number];
      if (!worker.space.stage) {
        real* starts[7] = {memory + number * each};
        for (int i = 1; i < 7; ++i) starts[i] = starts[i - 1] + sizes[i - 1];
        worker.space = {starts[0], starts[1], starts[2], starts[3],
                        starts[4], starts[5], starts[6]};
        // What lies past the last column is multiplied and dropped, and denormals would be slow.
        if (pass_.partner) std::fill(starts[3], starts[5], real(0));
      }
      run_job(worker, maps, job, packed, grads);
    });
    if (pass_.partner) unpack(grads);
  }

 private:
  struct alignas(64) Worker {
    Workspace space{};
    Windows windows;
  };

  // Whether the blocks are so narrow that their columns would leave most lanes empty.
  bool takes_dots() const {
    Index elements = 0, vectors = 0;
    for (const auto& [products, rows] : pass_.form->blocks) {
      elements += rows * products * pass_.fields_out;
      vectors += rows * ceil_div(products * pass_.fields_out, kLanes);
    }
    return 8 * elements <= 3 * vectors * kLanes;
  }

  // A share has its own gradient, so that the sum's order is fixed. More shares balance the
  // threads better, while each has enough pixels to pay for that memory.
  Index count_shares() const {
    const Index pieces = layout_.pieces(), threads = ceil_div(threads_, pass_.groups);
    if (!pass_.partner) return pieces;
    const Index size = pass_.groups * pass_.fields_in * pass_.fields_out *
                       pass_.form->entries.size() * (dots_ ? kLanes : 1);
    const Index pixels = pass_.batch * volume(pass_.size_out);
    const Index most = std::min(pieces, std::max(pixels / 256, (1 << 19) / size));
    if (most < threads || threads == 1) return std::clamp<Index>(most, 1, threads);
    const Index each = std::min({pixels / (512 * threads), (1 << 19) / size, most / threads});
    return threads * std::clamp<Index>(each, 1, 16);
  }

  Index spare_threads() const { return ceil_div(threads_, shares_ * pass_.groups); }

  Index slab_width() const {
    constexpr Index kColumns = (256 << 10) / (kTile * sizeof(real));
    const Index fields = pass_.fields_out, teams = spare_threads();
    const Index needed = ceil_div(fields * pass_.form->products(), kColumns);
    const Index width = ceil_div(fields, round_up(needed, teams));
    return std::min(fields, round_up(width, width > kLanes ? kLanes : 4));
  }

  // A part is one slab of one group.
  Index parts() const { return pass_.groups * slabs_; }
  const Slab& slab(Index part) const { return last_ && (part + 1) % slabs_ == 0 ? *last_ : full_; }
  Index group_weights() const { return pass_.fields_in * pass_.fields_out * pass_.filters; }

  Index first_weight(Index part) const {
    return part / slabs_ * group_weights() + part % slabs_ * width_ * pass_.weight_step_out;
  }

  template <typename Body>
  void for_chunks(int threads, Body body) const {
    const Index chunks = rows_.chunks();
    if (pass_.groups * group_weights() < 4096 && !dots_) threads = 1;
    parallel_for(parts() * chunks, threads, [&](int, Index i) { body(i / chunks, i % chunks); });
  }

  static real* matrices_of(const PackedWeights& kept) {
    char* const start = kept.memory.get();
    return reinterpret_cast<real*>(start + -std::uintptr_t(start) % 64);
  }

  const real* pack(real* packed, int threads) const {
    if (pass_.output)
      for_chunks(threads, [&](Index part, Index chunk) {
        const Matrices& matrices = slab(part).weights();
        matrices.pack(packed + part * packed_size_ + chunk * matrices.chunk_size(),
                      static_cast<const real*>(pass_.weight) + first_weight(part), chunk);
      });
    return packed;
  }

  // Adds up the shares' gradients, and takes the sum to the weights.
  void unpack(real* grads) const {
    for_chunks(threads_, [&](Index part, Index chunk) {
      const Matrices& matrices = slab(part).grads();
      const Index size = matrices.chunk_size() * (dots_ ? kLanes : 1);
      real* const sum = grads + part * grad_size_ + chunk * size;
      for (Index share = 1; share < shares_; ++share) {
        const real* other = sum + share * parts() * grad_size_;
        for (Index i = 0; i < size; i += kLanes) store(sum + i, load(sum + i) + load(other + i));
      }
      for (Index i = 0; dots_ && i < size; i += kLanes)
        sum[i / kLanes] = real(lane_sum(load(sum + i)));
      matrices.unpack(static_cast<real*>(pass_.weight_grad) + first_weight(part), sum, chunk);
    });
  }

  void run_job(Worker& worker, const ConvMaps& maps, Index job, const real* packed,
               real* grads) const {
    const Index team = job % teams_, group = job / teams_ % pass_.groups;
    const Index share = job / teams_ / pass_.groups, pieces = layout_.pieces();
    const Index first = group * slabs_ + slabs_ * team / teams_;
    const Index end = group * slabs_ + slabs_ * (team + 1) / teams_;
    grads += share * parts() * grad_size_;
    for (Index i = pieces * share / shares_, start = i; i < pieces * (share + 1) / shares_; ++i) {
      const Piece piece = layout_.piece(i);
      layout_.update(worker.windows, piece);
      stage_.fill(worker.space.stage, worker.space.field, maps.input, piece, worker.windows, group);
      for (Index part = first; part < end; ++part) {
        real* const grad = grads + part * grad_size_;
        if (i == start) std::fill_n(grad, grad_size_, real(0));
        run_tiles(worker, maps, piece, part, packed + part * packed_size_, grad);
      }
    }
  }

  void run_tiles(const Worker& worker, const ConvMaps& maps, const Piece& piece, Index part,
                 const real* packed, real* grad) const {
    static constexpr Window kEmpty{};
    const Index first = part / slabs_ * pass_.fields_out + part % slabs_ * width_;
    const Index fields = slab(part).weights().fields();
    const bool pools = pass_.pool != Pool::none;
    const Target target = pools ? pool_.target(worker.space.unpooled, piece, first, fields)
                                : Target::of_whole(pass_, maps, piece);
    Tile tile;
    int count = 0;
    const auto run_tile = [&] {
      for (int v = count; v < kTileVectors; ++v)
        tile.staged[v] = tile.staged[0], tile.place[v] = tile.place[0], tile.windows[v] = &kEmpty;
      if (std::exchange(count, 0) > kTileVectors / 2)
        return slab(part).run<kTileVectors>(worker.space, tile, packed, grad, target, first);
      slab(part).run<kTileVectors / 2>(worker.space, tile, packed, grad, target, first);
    };
    for (Index n = 0; n < piece.count[0]; ++n)
      for (Index z = 0; z < piece.count[1]; ++z)
        for (const Window& window : worker.windows.output) {
          tile.staged[count] = layout_.slice_at(n, 0, z) + window.staged;
          tile.place[count] = target.origin + n * target.image + z * target.slice + window.pixel;
          tile.windows[count] = &window;
          if (++count == kTileVectors) run_tile();
        }
    if (count > 0) run_tile();
    if (pools) pool_.run(Map(maps.output, pass_.halves), target, piece, fields);
  }

  const ConvPass& pass_;
  const int threads_;
  const StageLayout layout_;
  const Stage stage_;
  const RowMaker rows_;
  const PiecePool pool_;
  const bool dots_;
  const Index shares_, width_, slabs_, teams_;
  const Slab full_;
  std::optional<Slab> last_;  // if it is narrower
  const Index packed_size_, grad_size_;  // of a part
};

}  // namespace

void steerable_conv(const ConvPass& pass, int threads) {
  if (pass.batch == 0) return;
  const Convolution convolution(pass, threads);
  const auto kept = pass.kept ? convolution.kept_weights(threads) : nullptr;
  convolution.run({pass.input, nullptr, pass.output}, kept.get());
}

PreparedConv prepare_conv(const ConvPass& pass, int threads_each, int threads) {
  const auto own = std::make_shared<ConvPass>(pass);
  const auto convolution = std::make_shared<Convolution>(*own, threads_each);
  return [own, convolution, kept = convolution->kept_weights(threads)](const ConvMaps& maps) {
    convolution->run(maps, kept.get());
  };
}

}  // namespace sanain::SANAIN_VARIANT
