// Feature maps that are stored as bfloat16, and products of pairs of bfloat16.
#pragma once

#include "vec.h"

namespace sanain::SANAIN_VARIANT {

// The upper half of a float. Only the float variants are given these.
enum class Half : std::uint16_t {};
constexpr bool kHasHalves = sizeof(real) == 4;

typedef std::make_unsigned_t<Lane> Bits __attribute__((vector_size(kVectorBytes)));
typedef std::uint16_t Halves __attribute__((vector_size(2 * kLanes)));

// Calls body(a value of the type in which a call's feature maps are stored).
template <typename Body>
SANAIN_INLINE void with_stored(bool halves, Body body) {
  if constexpr (kHasHalves)
    if (halves) return body(Half{});
  body(real{});
}

// Adds half of bfloat16's last place, away from zero, so that dropping the low bits rounds. It adds
// floats, since adding integers could turn NaN into a number.
SANAIN_INLINE Bits rounded(Vec v) { return Bits(Vec(Bits(v) & 0xff800000) * real(0x1p-8) + v); }

// Returns what would be read back from a map of this type.
template <typename Stored>
SANAIN_INLINE Vec as_stored(Vec v) {
  return std::is_same_v<Stored, Half> ? Vec(rounded(v) & 0xffff0000) : v;
}

SANAIN_INLINE Vec load_first(const Half* from, int count) {
#if defined(__AVX512F__)
  const __m256i halves = _mm256_maskz_loadu_epi16((1u << count) - 1, from);
  return Vec(Bits(_mm512_maskz_cvtepu16_epi32(0xffff, halves)) << 16);
#else
  Halves halves{};
  count == kLanes ? std::memcpy(&halves, from, 2 * kLanes) : std::memcpy(&halves, from, 2 * count);
#if defined(__AVX2__)
  return Vec(Bits(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#else
  return Vec(__builtin_convertvector(halves, Bits) << 16);
#endif
#endif
}

SANAIN_INLINE void store_first(Half* to, Vec v, int count) {
#if defined(__AVX512F__)
  const Bits upper_halves = Bits(lane_numbers()) * 0x40004 + 0x30001;
  const __m512i halves = _mm512_permutexvar_epi16(__m512i(upper_halves), __m512i(rounded(v)));
  __m256i low;
  std::memcpy(&low, &halves, sizeof(low));
  _mm256_mask_storeu_epi16(to, (1u << count) - 1, low);
#else
#if defined(__AVX2__)
  const __m256i bits = __m256i(rounded(v) >> 16);
  const __m128i halves =
      _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
#else
  const Halves halves = __builtin_convertvector(rounded(v) >> 16, Halves);
#endif
  count == kLanes ? std::memcpy(to, &halves, 2 * kLanes) : std::memcpy(to, &halves, 2 * count);
#endif
}

// A pointer into a feature map whose type is known at run time, for loops that wait on memory.
class Map {
 public:
  Map(const void* data, bool halves = false) : data_(const_cast<void*>(data)), halves_(halves) {}

  explicit operator bool() const { return data_; }

  SANAIN_INLINE Map operator+(Index offset) const {
    return {static_cast<char*>(data_) + offset * Index(halves() ? 2 : sizeof(real)), halves_};
  }
  SANAIN_INLINE Vec load(Index i, int count) const {
    if constexpr (kHasHalves)
      if (halves_) return load_first(static_cast<Half*>(data_) + i, count);
    return load_first(static_cast<real*>(data_) + i, count);
  }
  SANAIN_INLINE void store(Index i, Vec v, int count) const {
    if constexpr (kHasHalves)
      if (halves_) return store_first(static_cast<Half*>(data_) + i, v, count);
    store_first(static_cast<real*>(data_) + i, v, count);
  }
  // Calls body(a pointer of the map's type), so that a whole loop tests the type once.
  template <typename Body>
  SANAIN_INLINE void with_pointer(Body body) const {
    if constexpr (kHasHalves)
      if (halves_) return body(static_cast<Half*>(data_));
    body(static_cast<real*>(data_));
  }
  real operator[](Index i) const { return load(i, 1)[0]; }

 private:
  bool halves() const { return kHasHalves && halves_; }

  void* data_;
  bool halves_;
};

// Rounds both to bfloat16, and puts them side by side in each lane.
SANAIN_INLINE Vec pair_up(Vec low, Vec high) {
  return Vec(rounded(low) >> 16 | (rounded(high) & 0xffff0000));
}

// sum += a · b, where each lane of a and b is a pair. This is one instruction of AVX512-BF16, which
// runtime.cpp looks for. The other variants emulate it, so that any processor can run the tests.
struct PairProducts {
  static SANAIN_INLINE Vec add(Vec sum, const real* a, Vec b) {
    std::make_unsigned_t<Lane> word;
    std::memcpy(&word, a, sizeof(word));
    const Bits pairs = Bits{} + word;
#if defined(__AVX512F__) && !defined(SANAIN_EMULATE_PAIRS)
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(pairs), "v"(b));
    return sum;
#else
    sum += Vec(pairs & 0xffff0000) * Vec(Bits(b) & 0xffff0000);
    return sum + Vec(pairs << 16) * Vec(Bits(b) << 16);
#endif
  }
};

}  // namespace sanain::SANAIN_VARIANT
