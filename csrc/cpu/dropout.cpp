// dropout: y = x · mask, on a flat array. An element's random number is a hash of its place and the
// key, so it does not depend on the threads, and the backward pass can make it again.
#include "../api/dropout.h"

#include "simd/bfloat16.h"
#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr Index kPiece = 1 << 14;  // divides 2³², so a piece's places share their upper half

typedef std::uint32_t Words __attribute__((vector_size(4 * kLanes)));

SANAIN_INLINE Words scrambled(Words v) {
  v = (v ^ v >> 16) * 0x85ebca6b;
  v = (v ^ v >> 13) * 0xc2b2ae35;
  return v ^ v >> 16;
}

}  // namespace

void dropout(const Dropout& call, int threads) {
  with_stored(call.halves, [&](auto stored) {
    using Stored = decltype(stored);
    parallel_for(ceil_div(call.count, kPiece), threads, [&](int, Index piece) {
      const Index start = piece * kPiece;
      const Stored* const x = static_cast<const Stored*>(call.x) + start;
      Stored* const y = static_cast<Stored*>(call.y) + start;
      const Words places = __builtin_convertvector(lane_numbers(), Words) + std::uint32_t(start);
      const std::uint32_t inner = call.key[0], outer = call.key[1] + std::uint32_t(start >> 32);
      const std::uint32_t threshold = call.threshold;
      const Vec gain = splat(real(call.gain));
      for_vectors(std::min(kPiece, call.count - start), [=](Index i, int n) {
        const Words place = places + std::uint32_t(i);
        const Words numbers = scrambled(scrambled(place ^ inner) + place + outer);
        const Lanes kept = __builtin_convertvector(numbers >= threshold, Lanes);
        store_first(y + i, load_first(x + i, n) * Vec(kept & Lanes(gain)), n);
      });
    });
  });
}

}  // namespace sanain::SANAIN_VARIANT
