// copy_scales: ε [rows, batch or 1] and θ's parameter to σ [copies, batch, axes].
#include "../api/copy_scales.h"

#include <cmath>

#include "simd/parallel.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr double kLinearFrom = 20;  // torch's softplus is the identity above this

real theta_of(const CopyScales& call) {
  const double raw = *static_cast<const real*>(call.raw_theta);
  return real(raw > kLinearFrom ? raw : std::log1p(std::exp(raw)));
}

// Calls body(place in σ, place in ε, the sample, whether that axis is stretched).
template <typename Body>
void for_scales(const CopyScales& call, Body body) {
  const Index copies = call.stretched.size();
  for (Index k = 0, at = 0; k < copies; ++k)
    for (Index b = 0; b < call.batch; ++b) {
      const Index drawn = k / (copies / call.rows) * call.columns + b % call.columns;
      for (Index a = 0; a < call.axes; ++a) body(at++, drawn, b, call.stretched[k] >> a & 1);
    }
}

}  // namespace

void find_sound(const void* x, Index batch, Index length, void* sound, int threads) {
  parallel_for(batch, threads_for(batch * length, threads), [=](int, Index b) {
    const real* const sample = static_cast<const real*>(x) + b * length;
    Vec sum{};
    for_vectors(length, [&](Index i, int n) { sum += load_first(sample + i, n); });
    static_cast<real*>(sound)[b] = std::isfinite(lane_sum(sum));
  });
}

void copy_scales(const CopyScales& call, const void* sound, void* scale, void* theta) {
  const real* const eps = static_cast<const real*>(call.eps);
  const real range = *static_cast<real*>(theta) = theta_of(call);
  for_scales(call, [&](Index at, Index drawn, Index b, bool stretched) {
    const real factor = stretched ? std::exp(eps[drawn] * range) : 1;
    static_cast<real*>(scale)[at] = static_cast<const real*>(sound)[b] ? factor : NAN;
  });
}

void copy_scales_backward(const CopyScales& call, const void* sound, const void* scale_grad,
                          const void* theta_grad, void* eps_grad, void* raw_theta_grad) {
  const real* const eps = static_cast<const real*>(call.eps);
  const real range = theta_of(call);
  real* const by_draw = static_cast<real*>(eps_grad);
  if (by_draw) std::fill_n(by_draw, call.rows * call.columns, real(0));
  double total = *static_cast<const real*>(theta_grad);
  for_scales(call, [&](Index at, Index drawn, Index b, bool stretched) {
    if (!stretched || !static_cast<const real*>(sound)[b]) return;
    const real by_log = static_cast<const real*>(scale_grad)[at] * std::exp(eps[drawn] * range);
    total += double(by_log) * eps[drawn];
    if (by_draw) by_draw[drawn] += by_log * range;
  });
  const double raw = *static_cast<const real*>(call.raw_theta);
  *static_cast<real*>(raw_theta_grad) = real(total / (raw > kLinearFrom ? 1 : 1 + std::exp(-raw)));
}

}  // namespace sanain::SANAIN_VARIANT
