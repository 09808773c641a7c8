// The harmonic convolution: [batch, fields_in · source_size, *size_in] to
// [batch, fields_out · target_size, *size_out], with pixels in the lanes.
//
// A worker copies a piece of the input into its stage, and goes through that a tile of pixels at a
// time. For each chunk of input fields it filters the tile into rows, which never leave the cache,
// and multiplies them by the weights' matrices. With a partner, the same rows also give the
// weights' gradient. docs/development.md has a map of the files in conv/.
//
// This file divides the work. Each group's output fields are cut into slabs, so that a tile's sums
// fit the cache and few pixels still occupy many threads. The pieces are dealt into shares, and a
// group's slabs into teams. A job is one share of pieces for one team of slabs.
#include <optional>

#include "../api/steerable_conv.h"
#include "conv/hash.h"
#include "conv/prepared.h"
#include "conv/slab.h"

namespace sanain::SANAIN_VARIANT {
namespace {

class Convolution {
 public:
  Convolution(const ConvCall& call, int threads)
      : call_(call), threads_(threads), layout_(call, threads), stage_(call, layout_),
        rows_(call, layout_), pool_(call, layout_),
        dots_(takes_dots()), shares_(count_shares()), width_(slab_width()),
        slabs_(ceil_div(call.fields_out, width_)), teams_(std::min(slabs_, spare_threads())),
        full_(call, layout_, rows_, width_, dots_),
        packed_size_(call.output ? full_.weights().size() : 0),
        grad_size_(call.partner ? full_.grads().size() * (dots_ ? kLanes : 1) : 0) {
    if (const Index rest = call.fields_out % width_)
      last_.emplace(call, layout_, rows_, rest, dots_);
  }

  // Packs the matrices on so many threads, unless those that the call was given are still right.
  std::shared_ptr<PackedWeights> kept_weights(int threads) const {
    const Index count = call_.groups * group_weights();
    std::vector<std::uint64_t> key{kVectorBytes, sizeof(real), call_.half_products,
                                   hash(static_cast<const real*>(call_.weight), count, threads)};
    for (Index number :
         {width_, call_.groups, call_.fields_in, call_.fields_out, call_.weight_step_in})
      key.push_back(number);
    std::shared_ptr<PackedWeights>& kept = *call_.kept;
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
    const Index jobs = shares_ * call_.groups * teams_, workers = std::min<Index>(threads_, jobs);
    const Index sizes[] = {whole_lines(stage_.size()), rows_.size(),
                           call_.half_products ? rows_.rows_size() : 0, full_.sums_size(),
                           call_.partner ? full_.sums_size() : 0,
                           std::max(call_.form->source_size, call_.form->target_size) * kTile,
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
        // The padding after the last column is multiplied too, and a stray denormal would be slow.
        if (call_.partner) std::fill(starts[3], starts[5], real(0));
      }
      run_job(worker, maps, job, packed, grads);
    });
    if (call_.partner) unpack(grads);
  }

 private:
  struct alignas(64) Worker {
    Workspace space{};
    Windows windows;
  };

  // Whether the weights' gradient is taken as dot products along the pixels. That pays where the
  // blocks are so narrow that their columns would leave most lanes empty.
  bool takes_dots() const {
    Index elements = 0, vectors = 0;
    for (const auto& [products, rows] : call_.form->blocks) {
      elements += rows * products * call_.fields_out;
      vectors += rows * ceil_div(products * call_.fields_out, kLanes);
    }
    return 8 * elements <= 3 * vectors * kLanes;
  }

  // A share has its own gradient, so that the sum's order is fixed. More shares balance the
  // threads better, while each has enough pixels to pay for that memory.
  Index count_shares() const {
    const Index pieces = layout_.pieces(), threads = ceil_div(threads_, call_.groups);
    if (!call_.partner) return pieces;
    const Index size = call_.groups * call_.fields_in * call_.fields_out *
                       call_.form->entries.size() * (dots_ ? kLanes : 1);
    const Index pixels = call_.batch * volume(call_.size_out);
    const Index most = std::min(pieces, std::max(pixels / 256, (1 << 19) / size));
    if (most < threads || threads == 1) return std::clamp<Index>(most, 1, threads);
    const Index each = std::min({pixels / (512 * threads), (1 << 19) / size, most / threads});
    return threads * std::clamp<Index>(each, 1, 16);
  }

  Index spare_threads() const { return ceil_div(threads_, shares_ * call_.groups); }

  Index slab_width() const {
    constexpr Index kColumns = (256 << 10) / (kTile * sizeof(real));
    const Index fields = call_.fields_out, teams = spare_threads();
    const Index needed = ceil_div(fields * call_.form->products(), kColumns);
    const Index width = ceil_div(fields, round_up(needed, teams));
    return std::min(fields, round_up(width, width > kLanes ? kLanes : 4));
  }

  // A part is one slab of one group.
  Index parts() const { return call_.groups * slabs_; }
  const Slab& slab(Index part) const { return last_ && (part + 1) % slabs_ == 0 ? *last_ : full_; }
  Index group_weights() const { return call_.fields_in * call_.fields_out * call_.filters; }

  Index first_weight(Index part) const {
    return part / slabs_ * group_weights() + part % slabs_ * width_ * call_.weight_step_out;
  }

  template <typename Body>
  void for_chunks(int threads, Body body) const {
    const Index chunks = rows_.chunks();
    if (call_.groups * group_weights() < 4096 && !dots_) threads = 1;
    parallel_for(parts() * chunks, threads, [&](int, Index i) { body(i / chunks, i % chunks); });
  }

  static real* matrices_of(const PackedWeights& kept) {
    char* const start = kept.memory.get();
    return reinterpret_cast<real*>(start + -std::uintptr_t(start) % 64);
  }

  const real* pack(real* packed, int threads) const {
    if (call_.output)
      for_chunks(threads, [&](Index part, Index chunk) {
        const Matrices& matrices = slab(part).weights();
        matrices.pack(packed + part * packed_size_ + chunk * matrices.chunk_size(),
                      static_cast<const real*>(call_.weight) + first_weight(part), chunk);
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
      matrices.unpack(static_cast<real*>(call_.weight_grad) + first_weight(part), sum, chunk);
    });
  }

  void run_job(Worker& worker, const ConvMaps& maps, Index job, const real* packed,
               real* grads) const {
    const Index team = job % teams_, group = job / teams_ % call_.groups;
    const Index share = job / teams_ / call_.groups, pieces = layout_.pieces();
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
    const Index first = part / slabs_ * call_.fields_out + part % slabs_ * width_;
    const Index fields = slab(part).weights().fields();
    const bool pools = call_.pool != Pool::none;
    const Target target = pools ? pool_.target(worker.space.unpooled, piece, first, fields)
                                : Target::of_whole(call_, maps, piece);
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
    if (pools) pool_.run(Map(maps.output, call_.halves), target, piece, fields);
  }

  const ConvCall& call_;
  const int threads_;
  const StageLayout layout_;
  const Stage stage_;
  const RowMaker rows_;
  const PiecePool pool_;
  const bool dots_;
  const Index shares_, width_, slabs_, teams_;
  const Slab full_;
  std::optional<Slab> last_;  // the last slab, if it is narrower
  const Index packed_size_, grad_size_;  // of a part
};

}  // namespace

void steerable_conv(const ConvCall& call, int threads) {
  if (call.batch == 0) return;
  const Convolution convolution(call, threads);
  const auto kept = call.kept ? convolution.kept_weights(threads) : nullptr;
  convolution.run({call.input, nullptr, call.output}, kept.get());
}

PreparedConv prepare_conv(const ConvCall& call, int threads_each, int threads) {
  const auto own = std::make_shared<ConvCall>(call);
  const auto convolution = std::make_shared<Convolution>(*own, threads_each);
  return [own, convolution, kept = convolution->kept_weights(threads)](const ConvMaps& maps) {
    convolution->run(maps, kept.get());
  };
}

}  // namespace sanain::SANAIN_VARIANT
