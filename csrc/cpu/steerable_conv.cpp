// The harmonic convolution: [batch, fields_in · source_size, *size_in] to
// [batch, fields_out · target_size, *size_out], with pixels in the lanes.
//
// A worker copies a piece of the input into its stage, and goes through that a tile of pixels at a
// time. For each chunk of input fields it filters the tile into rows, which never leave the cache,
// and multiplies them by the weights' matrices. With a partner, the same rows also give the
// weights' gradient. docs/development.md has a map of the files in conv/.
//
// This file runs the jobs into which conv/division.h divides the work.
#include <optional>

#include "../api/steerable_conv.h"
#include "conv/division.h"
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
        run_(Gradient::run_for(call)), work_(call, layout_.pieces(), run_, threads),
        full_(call, layout_, rows_, work_.width, run_),
        packed_size_(call.output ? full_.weights().size() : 0),
        grad_size_(call.partner ? full_.gradient().matrices().size() : 0) {
    if (const Index rest = call.fields_out % work_.width)
      last_.emplace(call, layout_, rows_, rest, run_);
  }

  // Packs the matrices on so many threads, unless those that the call was given are still right.
  std::shared_ptr<PackedWeights> kept_weights(int threads) const {
    const Index count = call_.groups * group_weights();
    std::vector<std::uint64_t> key{kVectorBytes, sizeof(real), rows_.halves(),
                                   hash(static_cast<const real*>(call_.weight), count, threads)};
    for (Index number :
         {work_.width, call_.groups, call_.fields_in, call_.fields_out, call_.weight_step_in})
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
    const Index jobs = work_.shares * call_.groups * work_.teams, workers = std::min<Index>(threads_, jobs);
    const Index sizes[] = {whole_lines(stage_.size()), rows_.size(),
                           call_.half_products ? rows_.rows_size() : 0, full_.sums_size(),
                           call_.partner ? full_.sums_size() : 0,
                           std::max(call_.form->source_size, call_.form->target_size) * kTile,
                           pool_.size(work_.width), run_ > 1 ? work_.slabs * grad_size_ * run_ : 0};
    const Index each = whole_lines(std::accumulate(std::begin(sizes), std::end(sizes), Index(0)));
    const Index all_grads = work_.shares * parts() * grad_size_;
    real* const memory =
        scratch_reals(workers * each + all_grads + (kept ? 0 : parts() * packed_size_));
    real* const grads = memory + workers * each;
    const real* const packed = kept ? matrices_of(*kept) : pack(grads + all_grads, threads_);

    std::vector<Worker> states(workers);
    PieceSums sums(call_, layout_.pieces());
    parallel_for(jobs, threads_, [&](int number, Index job) {
      Worker& worker = states[number];
      if (!worker.space.stage) {
        real* starts[8] = {memory + number * each};
        for (int i = 1; i < 8; ++i) starts[i] = starts[i - 1] + sizes[i - 1];
        worker.space = {starts[0], starts[1], starts[2], starts[3],
                        starts[4], starts[5], starts[6], starts[7], {}};
        worker.running.resize(work_.width);
        worker.space.running = worker.running.data();
        // The padding after the last column is multiplied too, and a stray denormal would be slow.
        if (call_.partner) std::fill(starts[3], starts[5], real(0));
      }
      run_job(worker, maps, job, packed, grads, sums);
    });
    sums.finish();
    if (call_.partner) unpack(grads);
  }

 private:
  struct alignas(64) Worker {
    Workspace space{};
    std::vector<Windows> windows;
    std::vector<RunningSums> running;
    Index piece = -1, group = -1;  // that its stage holds
  };

  // A part is one slab of one group.
  Index parts() const { return call_.groups * work_.slabs; }
  const Slab& slab(Index part) const { return last_ && (part + 1) % work_.slabs == 0 ? *last_ : full_; }
  Index group_weights() const { return call_.fields_in * call_.fields_out * call_.filters; }

  Index first_field(Index part) const {
    return part / work_.slabs * call_.fields_out + part % work_.slabs * work_.width;
  }

  Index first_weight(Index part) const {
    return part / work_.slabs * group_weights() + part % work_.slabs * work_.width * call_.weight_step_out;
  }

  template <typename Body>
  void for_chunks(int threads, Body body) const {
    const Index chunks = rows_.chunks();
    if (call_.groups * group_weights() < 4096) threads = 1;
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
    constexpr Index kStretch = 256;
    const Index size = parts() * grad_size_;
    const auto add_shares = [&](Index first, Index end) {
      for (Index share = 1; share < work_.shares; ++share)
        for (Index i = first; i < end; i += kLanes)
          store(grads + i, load(grads + i) + load(grads + share * size + i));
    };
    // A narrow layer has too few chunks to occupy the threads with its many shares.
    const bool apart = parts() * rows_.chunks() < 2 * threads_ && work_.shares * size > 1 << 16;
    if (apart)
      parallel_for(ceil_div(size, kStretch), threads_, [&](int, Index i) {
        add_shares(i * kStretch, std::min(size, (i + 1) * kStretch));
      });
    for_chunks(threads_, [&](Index part, Index chunk) {
      const Matrices& matrices = slab(part).gradient().matrices();
      const Index first = part * grad_size_ + chunk * matrices.chunk_size();
      if (!apart) add_shares(first, first + matrices.chunk_size());
      matrices.unpack(static_cast<real*>(call_.weight_grad) + first_weight(part), grads + first,
                      chunk);
    });
  }

  void run_job(Worker& worker, const ConvMaps& maps, Index job, const real* packed,
               real* grads, PieceSums& sums) const {
    const Index team = job % work_.teams, group = job / work_.teams % call_.groups;
    const Index share = job / work_.teams / call_.groups;
    const Index start = work_.first_piece(share), stop = work_.first_piece(share + 1);
    const Index first = group * work_.slabs + work_.slabs * team / work_.teams;
    const Index end = group * work_.slabs + work_.slabs * (team + 1) / work_.teams;
    grads += share * parts() * grad_size_;
    const auto grad_of = [&](Index part) {
      return run_ > 1 ? worker.space.partial + (part - first) * grad_size_ * run_
                      : grads + part * grad_size_;
    };
    for (Index i = start; i < stop; ++i) {
      const Piece piece = layout_.piece(i);
      const Windows& windows = layout_.windows_of(piece, worker.windows);
      const Index held = std::exchange(worker.group, group) == group ? worker.piece : -1;
      if (held != i)
        stage_.fill(worker.space.stage, worker.space.field, maps.input, piece, windows, group,
                    held == i - 1 ? layout_.slices_shared(piece) : 0);
      worker.piece = i;
      const Index vectors = piece.count[0] * piece.count[1] * windows.output.size();
      const Index pauses = ceil_div(vectors, kTileVectors) * (end - first) * full_.pauses();
      const bool next_group = i + 1 == stop && call_.groups > 1;
      Prefetcher ahead = next_group && group + 1 < call_.groups
                             ? input_fetcher(maps, start, group + 1, pauses)
                             : input_fetcher(maps, i + 1, next_group ? 0 : group, pauses);
      for (Index part = first; part < end; ++part) {
        if (i == start && run_ > 1) std::fill_n(grad_of(part), grad_size_ * run_, real(0));
        run_tiles(worker.space, maps, piece, windows, part, packed + part * packed_size_,
                  grad_of(part), i == start && run_ == 1, ahead);
        sums.take(i, piece, worker.space.running, first_field(part), slab(part).weights().fields());
      }
    }
    for (Index part = first; run_ > 1 && part < end; ++part)
      slab(part).gradient().close(grads + part * grad_size_, grad_of(part));
  }

  // Fetches the input of the piece that a worker is likely to take next.
  Prefetcher input_fetcher(const ConvMaps& maps, Index number, Index group, Index pauses) const {
    if (number == layout_.pieces()) return {};
    const Piece piece = layout_.piece(number);
    const Region region = layout_.input_of(piece, layout_.slices_shared(piece), group);
    return {maps.input, nullptr, call_.halves, region, pauses};
  }

  void run_tiles(const Workspace& w, const ConvMaps& maps, const Piece& piece,
                 const Windows& windows, Index part, const real* packed, real* grad, bool fresh,
                 Prefetcher& ahead) const {
    static constexpr Window kEmpty{};
    const Index first = first_field(part);
    const Index fields = slab(part).weights().fields();
    const bool pools = call_.pool != Pool::none;
    const Target target = pools ? pool_.target(w.unpooled, piece, first, fields)
                                : Target::of_whole(call_, maps, piece, layout_.gapless());
    Tile tile;
    int count = 0;
    Index left = piece.count[0] * piece.count[1] * windows.output.size();  // with this tile's vectors
    const auto run_tile = [&](Index next) {
      for (int v = count; v < kTileVectors; ++v) {
        tile.staged[v] = tile.staged[0], tile.turns[v] = tile.turns[0];
        tile.edges[v] = tile.edges[0], tile.place[v] = tile.place[0], tile.windows[v] = &kEmpty;
      }
      with_tile_vectors(count, [&](auto vectors) {
        slab(part).template run<vectors>(w, tile, packed, grad, fresh, target, first, next, ahead);
      });
      left -= count, count = 0, fresh = false;
    };
    for (Index n = 0; n < piece.count[0]; ++n)
      for (Index z = 0; z < piece.count[1]; ++z) {
        const auto [staged, turn] = layout_.first_taps(piece, n, z);
        const Index start =
            target.origin + n * target.image + z * target.slice + windows.output_shift;
        for (const Window& window : windows.output) {
          // The last tile is not left with one vector, which would take as long as two.
          if (count == (left == 5 && kTileVectors == 4 ? 3 : kTileVectors))
            run_tile(start + window.pixel);
          tile.staged[count] = staged + window.staged, tile.turns[count] = turn;
          tile.edges[count] = window.edges, tile.windows[count] = &window;
          tile.place[count++] = start + window.pixel;
        }
      }
    run_tile(tile.place[count - 1] + kLanes);
    target.finish();
    if (pools) pool_.run(Map(maps.output, call_.halves), target, piece, fields);
  }

  const ConvCall& call_;
  const int threads_;
  const StageLayout layout_;
  const Stage stage_;
  const RowMaker rows_;
  const PiecePool pool_;
  const int run_;  // of the gradient
  const Division work_;
  const Slab full_;
  std::optional<Slab> last_;  // the last slab, if it is narrower
  const Index packed_size_, grad_size_;  // of a part
};

}  // namespace

void steerable_conv(const ConvCall& call, int threads) {
  if (call.batch == 0) return;
  const Convolution convolution(call, threads);
  const auto kept = call.kept ? convolution.kept_weights(threads) : nullptr;
  convolution.run({call.input, call.residual, call.output}, kept.get());
}

PreparedConv prepare_conv(const ConvCall& call, int threads_each, int threads) {
  const auto own = std::make_shared<ConvCall>(call);
  const auto convolution = std::make_shared<Convolution>(*own, threads_each);
  return [own, convolution, kept = convolution->kept_weights(threads)](const ConvMaps& maps) {
    convolution->run(maps, kept.get());
  };
}

}  // namespace sanain::SANAIN_VARIANT
