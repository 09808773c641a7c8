// warp_copies on CUDA. x is [batch, channels, pixels] and the copies are [copies, batch, channels,
// pixels]. One thread computes one element of the result or of x's gradient. For σ's gradient,
// one block sums a fixed part of one copy in a fixed order, so every result is deterministic.
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "../warp_copies.h"

namespace sanain::cuda {
namespace {

constexpr int kBlock = 256;

void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("warp_copies: ") + cudaGetErrorString(status));
}

unsigned grid(Index blocks) { return unsigned(std::min<Index>(blocks, 1 << 20)); }
unsigned grid_over(Index elements) { return grid((elements + kBlock - 1) / kBlock); }

__device__ Index first_element() { return Index(blockIdx.x) * kBlock + threadIdx.x; }
__device__ Index element_step() { return Index(gridDim.x) * kBlock; }

template <typename T, int N>
__global__ void __launch_bounds__(kBlock) forward(WarpView<T, N> v, T* copies) {
  for (Index i = first_element(); i < v.copies * v.batch * v.channels * v.pixels;
       i += element_step()) {
    const Index plane = i / v.pixels, copy = plane / v.channels;
    const auto stretch = v.stretch(copy);
    copies[i] =
        stretch.value(v.plane(copy, plane % v.channels), stretch.taps(v.position(i % v.pixels)));
  }
}

template <typename T, int N>
__global__ void __launch_bounds__(kBlock) input_grad(WarpView<T, N> v, const T* grad, T* x_grad) {
  const Index planes = v.batch * v.channels;
  for (Index i = first_element(); i < planes * v.pixels; i += element_step()) {
    const Index plane = i / v.pixels;
    const Position<N> q = v.position(i % v.pixels);
    T sum = 0;
    for (Index k = 0; k < v.copies; ++k)
      sum += v.stretch(k * v.batch + plane / v.channels)
                 .input_grad(grad + (k * planes + plane) * v.pixels, q);
    x_grad[i] = sum;
  }
}

template <typename T, int N>
__global__ void __launch_bounds__(kBlock)
    scale_grad(WarpView<T, N> v, const T* grad, T* scale_parts, Index parts) {
  __shared__ double shared[N][kBlock];
  const Index elements = v.channels * v.pixels;
  for (Index job = blockIdx.x; job < v.copies * v.batch * parts; job += gridDim.x) {
    const Index copy = job / parts;
    const Stretch<T, N> stretch = v.stretch(copy);
    double sums[N] = {};
    for (Index i = job % parts * kBlock + threadIdx.x; i < elements; i += parts * kBlock)
      stretch.add_scale_grad(v.plane(copy, i / v.pixels), stretch.taps(v.position(i % v.pixels)),
                             grad[copy * elements + i], sums);
    for (int a = 0; a < N; ++a) shared[a][threadIdx.x] = sums[a];
    for (int half = kBlock / 2; half > 0; half /= 2) {
      __syncthreads();
      if (threadIdx.x < half)
        for (int a = 0; a < N; ++a) shared[a][threadIdx.x] += shared[a][threadIdx.x + half];
    }
    if (threadIdx.x == 0)
      for (int a = 0; a < N; ++a) scale_parts[job * N + a] = T(shared[a][0]);
    __syncthreads();
  }
}

// Calls body(view, a null pointer of the element type, stream) on the launch's device. The caller
// has made that device torch's current one, and restores the previous one afterwards.
template <typename Body>
void dispatch(const Warp& call, const Launch& launch, Body body) {
  if (call.batch == 0) return;
  check(cudaSetDevice(launch.device));
  const auto stream = reinterpret_cast<cudaStream_t>(launch.stream);
  const auto typed = [&](auto* type) {
    using T = std::remove_pointer_t<decltype(type)>;
    if (call.ndim == 2) return body(WarpView<T, 2>(call), type, stream);
    body(WarpView<T, 3>(call), type, stream);
  };
  launch.doubles ? typed(static_cast<double*>(nullptr)) : typed(static_cast<float*>(nullptr));
}

}  // namespace

void warp(const Warp& call, void* copies, const Launch& launch) {
  dispatch(call, launch, [&](auto v, auto* type, cudaStream_t stream) {
    const unsigned blocks = grid_over(v.copies * v.batch * v.channels * v.pixels);
    forward<<<blocks, kBlock, 0, stream>>>(v, static_cast<decltype(type)>(copies));
    check(cudaGetLastError());
  });
}

void warp_backward(const Warp& call, const void* grad, void* x_grad, void* scale_parts, Index parts,
                   const Launch& launch) {
  dispatch(call, launch, [&](auto v, auto* type, cudaStream_t stream) {
    using T = std::remove_pointer_t<decltype(type)>;
    const T* seed = static_cast<const T*>(grad);
    if (x_grad) {
      const unsigned blocks = grid_over(v.batch * v.channels * v.pixels);
      input_grad<<<blocks, kBlock, 0, stream>>>(v, seed, static_cast<T*>(x_grad));
      check(cudaGetLastError());
    }
    if (scale_parts) {
      const unsigned blocks = grid(v.copies * v.batch * parts);
      scale_grad<<<blocks, kBlock, 0, stream>>>(v, seed, static_cast<T*>(scale_parts), parts);
      check(cudaGetLastError());
    }
  });
}

}  // namespace sanain::cuda
