// upsample: [planes, *given] to [planes, *wanted] plus the skip, or the transpose. A worker takes
// runs of output rows, and writes each once.
#include "../api/upsample.h"

#include "simd/resample.h"

namespace sanain::SANAIN_VARIANT {
namespace {

Taps axis_taps(const Upsampling& call, int axis) {
  const auto [step, start, unit] = call.grids[axis];
  const Index given = call.given[axis], wanted = call.wanted[axis];
  std::vector<Tap> taps;
  for (Index p = 0; p < wanted; ++p) {
    const Index position = std::clamp<Index>(step * p + start, 0, (given - 1) * unit);
    const real fraction = call.nearest ? 0 : real(position % unit) / real(unit);
    taps.push_back({p, position / unit, 1 - fraction});
    if (fraction != 0) taps.push_back({p, position / unit + 1, fraction});
  }
  const Taps forward(taps, given, wanted);
  return call.transposed ? forward.transposed() : forward;
}

}  // namespace

void upsample(const Upsampling& call, int threads) {
  const Extent& in = call.transposed ? call.wanted : call.given;
  const Extent& out = call.transposed ? call.given : call.wanted;
  const RowMixer rows{axis_taps(call, 0), axis_taps(call, 1)};
  const ColumnMixer columns(axis_taps(call, 2));
  const Index block_size = kBlockRows * block_step(in[2]), width = out[2];
  real* const blocks = scratch_reals(threads * block_size);

  with_stored(call.halves, [&](auto stored) {
    using Stored = decltype(stored);
    const Stored *const from = static_cast<const Stored*>(call.from),
                 *const skip = static_cast<const Stored*>(call.skip);
    Stored* const to = static_cast<Stored*>(call.to);
    const auto run = [&](int worker, Index plane, Index first, int count) {
      real* const block = blocks + worker * block_size;
      rows.mix(block, from + plane * volume(in), in[2], first, count);
      const Index start = plane * volume(out) + first * width;
      columns.mix(block, [=](int r, Index i, Vec values, int n) {
        if (r >= count) return;
        const Index at = start + r * width + i;
        store_first(to + at, skip ? values + load_first(skip + at, n) : values, n);
      });
    };
    parallel_blocks(call.planes, rows.rows(), threads, run);
  });
}

}  // namespace sanain::SANAIN_VARIANT
