// The vector type that the kernels are written over. The build defines SANAIN_REAL, and
// SANAIN_VARIANT as the namespace of this instruction set. Only float is built for AVX.
#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "../../api/common.h"

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define SANAIN_INLINE inline __attribute__((always_inline))
#define SANAIN_UNROLL _Pragma("GCC unroll 128")

namespace sanain::SANAIN_VARIANT {

using real = SANAIN_REAL;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

using Lane = std::conditional_t<sizeof(real) == 4, std::int32_t, std::int64_t>;
typedef real Vec __attribute__((vector_size(kVectorBytes)));
typedef Lane Lanes __attribute__((vector_size(kVectorBytes)));

constexpr int kLanes = sizeof(Vec) / sizeof(real);

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

template <typename V>
struct Unaligned {
  typedef V type __attribute__((aligned(sizeof(real))));
};

template <typename V = Vec>
SANAIN_INLINE V load(const real* from) {
  return *reinterpret_cast<const typename Unaligned<V>::type*>(from);
}

template <typename V>
SANAIN_INLINE void store(real* to, V v) {
  *reinterpret_cast<typename Unaligned<V>::type*>(to) = v;
}

// Loads into a register. Left alone, GCC repeats a load for each use, which is slow if unaligned.
SANAIN_INLINE Vec load_once(const real* from) {
  Vec v = load(from);
#ifdef __AVX2__
  asm("" : "+v"(v));
#endif
  return v;
}

// Keeps a pointer in one register. GCC would otherwise recompute it for each access, or spill it.
template <typename T>
SANAIN_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

SANAIN_INLINE Vec splat(real value) { return value - Vec{}; }

template <int... I>
SANAIN_INLINE Lanes lane_numbers(std::integer_sequence<int, I...>) {
  return Lanes{I...};
}

SANAIN_INLINE Lanes lane_numbers() {
  return lane_numbers(std::make_integer_sequence<int, kLanes>{});
}

// A small number for each lane.
typedef std::int8_t LaneBytes __attribute__((vector_size(kLanes)));

SANAIN_INLINE Lanes widened(LaneBytes bytes) {
#if defined(__AVX512F__)
  return Lanes(_mm512_maskz_cvtepi8_epi32(0xffff, __m128i(bytes)));
#elif defined(__AVX2__)
  return Lanes(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((long long)bytes)));
#else
  return __builtin_convertvector(bytes, Lanes);
#endif
}

// All bits set in the first `count` lanes.
SANAIN_INLINE Lanes first_lanes(int count) { return lane_numbers() < Lane(count); }

// These touch only the first `count` elements, 0 ≤ count ≤ kLanes. The other lanes load as 0.
SANAIN_INLINE Vec load_first(const real* from, int count) {
  if (count == kLanes) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, __m256i(first_lanes(count)));
#else
  Vec v{};
  for (int i = 0; i < count; ++i) v[i] = from[i];
  return v;
#endif
}

SANAIN_INLINE void store_first(real* to, Vec v, int count) {
  if (count == kLanes) return store(to, v);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, v);
#else
  for (int i = 0; i < count; ++i) to[i] = v[i];  // AVX2's masked store is slower on AMD
#endif
}

// Calls body(count), with a constant count for a whole vector.
template <typename Body>
SANAIN_INLINE void with_count(int count, Body body) {
  count == kLanes ? body(kLanes) : body(count);
}

// Calls body(offset, count) for each vector of a run, with a constant count for the whole ones.
template <typename Body>
SANAIN_INLINE void for_vectors(Index length, Body body) {
  Index i = 0;
  for (; i + kLanes <= length; i += kLanes) body(i, kLanes);
  if (i < length) body(i, int(length - i));
}

// Lane i of the result is lane from[i] of v.
SANAIN_INLINE Vec permute(Vec v, Lanes from) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(from), v);
#elif defined(__AVX2__)
  return _mm256_permutevar8x32_ps(v, __m256i(from));
#elif defined(__aarch64__)
  typedef std::conditional_t<sizeof(real) == 4, uint32x4_t, uint64x2_t> Unsigned;
  constexpr auto kOnes = std::make_unsigned_t<Lane>(0x0101010101010101 * sizeof(real));
  const Unsigned bytes = Unsigned(from) * kOnes + std::make_unsigned_t<Lane>(0x0706050403020100);
  return Vec(vqtbl1q_u8(uint8x16_t(v), uint8x16_t(bytes)));
#else
  Vec result{};
  for (int i = 0; i < kLanes; ++i) result[i] = v[from[i]];
  return result;
#endif
}

template <int... From>
SANAIN_INLINE Vec shuffle(Vec a, Vec b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, From...);
#else
  return __builtin_shuffle(a, b, Lanes{From...});
#endif
}

template <int Half, int... I>
SANAIN_INLINE Vec zip(Vec a, Vec b, std::integer_sequence<int, I...>) {
  return shuffle<(Half * kLanes / 2 + I / 2 + I % 2 * kLanes)...>(a, b);
}

template <int Odd, int... I>
SANAIN_INLINE Vec unzip(Vec a, Vec b, std::integer_sequence<int, I...>) {
  return shuffle<(2 * I + Odd)...>(a, b);
}

template <int... I>
SANAIN_INLINE Vec slide(Vec a, Vec b, std::integer_sequence<int, I...>) {
  return shuffle<(kLanes - 1 + I)...>(a, b);
}

// The last lane of a, then all but the last of b.
SANAIN_INLINE Vec slide(Vec a, Vec b) {
  return slide(a, b, std::make_integer_sequence<int, kLanes>{});
}

// The first (0) or second (1) half of a[0], b[0], a[1], b[1], ...
template <int Half>
SANAIN_INLINE Vec zip(Vec a, Vec b) {
  return zip<Half>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// The even (0) or odd (1) lanes of a, then those of b.
template <int Odd>
SANAIN_INLINE Vec unzip(Vec a, Vec b) {
  return unzip<Odd>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// The sums of each two neighbouring lanes of a, then those of b.
SANAIN_INLINE Vec pair_sums(Vec a, Vec b) { return unzip<0>(a, b) + unzip<1>(a, b); }

// Transposes a square of kLanes × kLanes: calls read(i) for each row, then write(i, column i).
template <typename Read, typename Write>
SANAIN_INLINE void transpose(Read read, Write write) {
  Vec rows[kLanes], mixed[kLanes];
  SANAIN_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = read(i);
  SANAIN_UNROLL for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
    SANAIN_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = zip<0>(rows[i], rows[i + kLanes / 2]);
      mixed[2 * i + 1] = zip<1>(rows[i], rows[i + kLanes / 2]);
    }
    SANAIN_UNROLL for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
  SANAIN_UNROLL for (int i = 0; i < kLanes; ++i) write(i, rows[i]);
}

SANAIN_INLINE void transpose(real* to, Index to_step, const real* from, Index from_step) {
  transpose([=](int i) { return load(from + i * from_step); },
            [=](int i, Vec v) { store(to + i * to_step, v); });
}

SANAIN_INLINE double lane_sum(Vec v) {
  real sum = 0;
  for (int i = 0; i < kLanes; ++i) sum += v[i];
  return sum;
}

}  // namespace sanain::SANAIN_VARIANT
