// What the bindings and the kernels know of each other is in this folder, one file an op.
//
// The CPU kernels are compiled once for each instruction set and number type, each time into a
// namespace of their own. All arrays are contiguous, and an image is a volume of depth 1.
#pragma once

#include <array>
#include <cstdint>
#include <tuple>
#include <vector>

namespace sanain {

using Index = std::int64_t;
using Extent = std::array<Index, 3>;  // depth, height, width

inline Index volume(const Extent& size) { return size[0] * size[1] * size[2]; }

// In the order of `FUNCTIONS` in sanain_fast/reference/_scale_shift.py.
enum class Function { none, relu, elu, sigmoid, tanh, silu, softplus, squash, gelu, leaky_relu };

struct Activation {
  Function function;
  double leak;  // the slope of `leaky_relu` below 0
};

enum class Pool { none, avg, max };

inline Extent pooled_extent(Extent size) {
  for (Index& n : size) n = n == 1 ? 1 : n / 2;
  return size;
}

// activation((x - mean) / √(variance + eps) · weight + bias), with one of each a field. A
// convolution applies it as it reads or writes. Any array may be null. The default does nothing.
struct Fieldwise {
  const void *weight, *bias, *mean, *variance;
  double eps;
  Activation activation;

  bool idle() const { return !weight && !bias && !mean && activation.function == Function::none; }
};

// Returns memory aligned to a cache line, which is the calling thread's until its next call.
void* scratch(std::size_t bytes);

// Asks for huge pages behind a large array that is about to be written for the first time. A
// fault for every 4 KiB can cost more than a narrow layer's arithmetic.
void prefer_huge_pages(void* data, std::size_t bytes);

}  // namespace sanain

// Declares a kernel in every variant's namespace. A binding calls it through SANAIN_PICK.
#define SANAIN_KERNEL(...)                   \
  namespace portable_double { __VA_ARGS__; } \
  namespace portable { __VA_ARGS__; }        \
  namespace avx2 { __VA_ARGS__; }            \
  namespace avx512 { __VA_ARGS__; }
