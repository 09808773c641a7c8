#pragma once

#include <algorithm>
#include <memory>

#include "machine_code.h"

namespace sanain {

// The tables of sanain_fast/ops/native/forms.py, which explains them.
struct HarmonicForm {
  using Term = std::tuple<int, int, double>;  // component, stencil, factor; or row, -1, factor
  using Block = std::tuple<int, int>;         // products, rows
  using Entry = std::tuple<int, int, int, double>;  // filter, product, row, factor

  Extent shape;  // of a stencil
  int source_size, target_size;
  std::vector<double> analyse;   // [component, source_size]
  std::vector<double> stencils;  // [stencil, tap]
  std::vector<std::vector<Term>> rows;
  std::vector<Block> blocks;
  std::vector<Entry> entries;      // by product and row, with at least one for each in a block
  std::vector<double> synthesise;  // [target_size, product]
  std::shared_ptr<CodeCache> code = std::make_shared<CodeCache>();
  int filters = filters_in(entries);  // how many weights of a pair of fields it reads

  int components() const { return int(analyse.size()) / source_size; }
  int products() const { return int(synthesise.size()) / target_size; }

  static int filters_in(const std::vector<Entry>& entries) {
    int count = 0;
    for (const Entry& entry : entries) count = std::max(count, std::get<0>(entry) + 1);
    return count;
  }
};

// A layer's matrices, kept for later calls. They never change, so calls may share them.
struct PackedWeights {
  std::vector<std::uint64_t> key;  // their layout, and a hash of the weights
  std::unique_ptr<char[]> memory;
};

// What a batch norm needs of a convolution's output, with one number a field in each array.
//
// Without `x`, they are the output's mean and variance. With it, the output is the gradient of
// norm(x), and they are the gradients of that norm's weight and bias.
struct NormSums {
  void *first, *second;  // null if none are wanted
  bool shift_all;        // the mean belongs to every channel of a field, not only the first
  const void* x;
  Fieldwise norm;
};

// One run of the kernel. It convolves `input` into `output`, or takes the weights' gradient of
// Σ output · partner, or both. A layer's backward pass is such a run too: of the adjoint form, with
// the output's gradient as `input` and the layer's input as `partner`.
struct ConvCall {
  const HarmonicForm* form;
  Index batch, groups;
  Index fields_in, fields_out;  // of one group
  Extent size_in, size_out;
  Extent stride, padding;
  Extent spread;  // the input is read as if spread - 1 zeros lay between its pixels
  Index dilation;
  Index filters;                          // the weights of one pair of fields
  Index weight_step_in, weight_step_out;  // between fields, in `weight` and `weight_grad`
  bool halves;                            // input, output and partner hold bfloat16
  bool half_products;                     // and the matrix products take bfloat16 too
  const void* input;
  const void* weight;
  const void* bias;     // one an output channel, or null
  void* output;         // or null
  const void* partner;  // shaped like the output, or null
  void* weight_grad;    // given with `partner`
  Fieldwise input_prologue, partner_prologue;  // applied to each as it is read
  // Null, or matrices to use if they are still right. Otherwise new ones take their place.
  std::shared_ptr<PackedWeights>* kept;
  // Applied to the output, if there is no partner. `size_out` is the size before pooling.
  Fieldwise epilogue{};
  Pool pool = Pool::none;  // each size must then be even, or 1
  // Neither of these can be combined with pooling.
  const void* residual = nullptr;  // added to the output, before the epilogue's activation
  NormSums sums{};
};

SANAIN_KERNEL(void steerable_conv(const ConvCall&, int threads))

}  // namespace sanain
