// copy_moments: outputs [copies, batch, classes, pixels] to a mean and a variance
// [batch, classes] and a cross-entropy [batch]. A worker takes whole samples, in double precision.
#include <cmath>
#include <limits>

#include "../api/copy_moments.h"
#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

struct Sample {
  Index index;
  const double* pooled;  // [copies, classes]
  const double* mean;    // [classes]
  double log_total;      // log Σ exp(mean), with a target
};

// Eight sums run side by side, since each addition would otherwise wait for the last.
double sum_of(const real* map, Index pixels) {
  double parts[8] = {};
  Index i = 0;
  for (; i + 8 <= pixels; i += 8)
    for (int j = 0; j < 8; ++j) parts[j] += map[i + j];
  for (int j = 0; j < 4; ++j) parts[j] += parts[j + 4];
  double sum = (parts[0] + parts[2]) + (parts[1] + parts[3]);
  for (; i < pixels; ++i) sum += map[i];
  return sum;
}

template <typename Body>
void for_samples(const CopyMoments& call, int threads, Body body) {
  const Index classes = call.classes, each = round_up((call.copies + 1) * classes, 8);
  double* memory = static_cast<double*>(scratch(threads * each * sizeof(double)));
  parallel_for(call.batch, threads, [&](int worker, Index b) {
    double *mean = memory + worker * each, *pooled = mean + classes;
    for (Index c = 0; c < classes; ++c) {
      double total = 0;
      for (Index k = 0; k < call.copies; ++k) {
        const real* map = static_cast<const real*>(call.outputs) +
                          ((k * call.batch + b) * classes + c) * call.pixels;
        total += pooled[k * classes + c] = sum_of(map, call.pixels) / call.pixels;
      }
      mean[c] = total / call.copies;
    }
    const double peak = *std::max_element(mean, mean + classes);
    double total = 0;
    for (Index c = 0; call.target && c < classes; ++c) total += std::exp(mean[c] - peak);
    body(Sample{b, pooled, mean, peak + std::log(total)});
  });
}

}  // namespace

void copy_moments(const CopyMoments& call, void* mean, void* variance, void* entropy, int threads) {
  for_samples(call, threads, [&](const Sample& s) {
    for (Index c = 0; c < call.classes; ++c) {
      double squares = 0;
      for (Index k = 0; k < call.copies; ++k) {
        const double offset = s.pooled[k * call.classes + c] - s.mean[c];
        squares += offset * offset;
      }
      static_cast<real*>(mean)[s.index * call.classes + c] = real(s.mean[c]);
      static_cast<real*>(variance)[s.index * call.classes + c] = real(squares / call.copies);
    }
    if (!call.target) return;
    const Index label = call.target[s.index];
    static_cast<real*>(entropy)[s.index] = label >= 0 && label < call.classes
                                               ? real(s.log_total - s.mean[label])
                                               : std::numeric_limits<real>::quiet_NaN();
  });
}

void copy_moments_backward(const CopyMoments& call, const void* mean_grad,
                           const void* variance_grad, const void* entropy_grad, void* outputs_grad,
                           int threads) {
  for_samples(call, threads, [&](const Sample& s) {
    for (Index c = 0; c < call.classes; ++c) {
      const Index at = s.index * call.classes + c;
      double shared = static_cast<const real*>(mean_grad)[at];
      if (call.target)
        shared += static_cast<const real*>(entropy_grad)[s.index] *
                  (std::exp(s.mean[c] - s.log_total) - (call.target[s.index] == c));
      for (Index k = 0; k < call.copies; ++k) {
        const double offset = s.pooled[k * call.classes + c] - s.mean[c];
        const double grad = shared + 2 * offset * static_cast<const real*>(variance_grad)[at];
        real* map =
            static_cast<real*>(outputs_grad) + (k * call.batch * call.classes + at) * call.pixels;
        std::fill_n(map, call.pixels, real(grad / (call.copies * call.pixels)));
      }
    }
  });
}

}  // namespace sanain::SANAIN_VARIANT
