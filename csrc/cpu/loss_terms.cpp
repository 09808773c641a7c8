// loss_terms: the cross-entropy of logits [batch, classes, pixels].
// An item is a run of one sample's pixels. Vectors lie along those, or with one along the classes.
#include "../api/loss_terms.h"

#include "simd/parallel.h"
#include "simd/softmax.h"

namespace sanain::SANAIN_VARIANT {
namespace {

constexpr Index kRunPixels = 1024;

struct Item {
  Index number, start, pixels;  // `start` is that of its first class in the logits
  const Index* target;
};

Index runs_of(const LossTerms& call) { return ceil_div(call.pixels, kRunPixels); }

template <typename Body>
void for_items(const LossTerms& call, int threads, Body body) {
  const Index runs = runs_of(call), numbers = call.batch * call.classes * call.pixels;
  parallel_for(call.batch * runs, threads_for(numbers, threads), [&](int, Index i) {
    const Index b = i / runs, first = i % runs * kRunPixels;
    body(Item{i, b * call.classes * call.pixels + first, std::min(kRunPixels, call.pixels - first),
              call.target + b * call.pixels + first});
  });
}

// The softmax over the classes, for `count` pixels at once.
struct ByPixel {
  Vec peak = splat(-INFINITY), total{};

  SANAIN_INLINE ByPixel(const LossTerms& call, const real* logits, int count) {
    for (Index c = 0; c < call.classes; ++c) {
      const Vec v = load_first(logits + c * call.pixels, count);
      peak = v > peak ? v : peak;
    }
    for (Index c = 0; c < call.classes; ++c)
      total += exp_negative(load_first(logits + c * call.pixels, count) - peak);
  }
};

double entropy_of(const LossTerms& call, const Item& item) {
  const real* const logits = static_cast<const real*>(call.logits) + item.start;
  if (call.pixels == 1)
    return *item.target == call.ignored
               ? 0
               : softmax_of(logits, call.classes).minus_log_share(logits[*item.target]);
  double sum = 0;
  for_vectors(item.pixels, [&](Index i, int n) {
    const ByPixel softmax(call, logits + i, n);
    double product = 1;  // of totals, none of which is above the number of classes
    for (int lane = 0; lane < n; ++lane)
      if (const Index label = item.target[i + lane]; label != call.ignored) {
        sum += softmax.peak[lane] - logits[label * call.pixels + i + lane];
        product *= softmax.total[lane];
      }
    sum += std::log(product);
  });
  return sum;
}

void write_entropy_grad(const LossTerms& call, const Item& item, real share, real* to) {
  const real* const logits = static_cast<const real*>(call.logits) + item.start;
  if (call.pixels == 1) {
    if (*item.target == call.ignored) return void(std::fill_n(to, call.classes, real(0)));
    const Softmax softmax = softmax_of(logits, call.classes);
    return for_vectors(call.classes, [&](Index c, int n) {
      const Vec shares = softmax.shares(load_first(logits + c, n));
      const Lanes is_label = lane_numbers() == Lane(*item.target - c);
      store_first(to + c, (is_label ? shares - real(1) : shares) * share, n);
    });
  }
  for_vectors(item.pixels, [&](Index i, int n) {
    const ByPixel softmax(call, logits + i, n);
    Lanes labels{};
    for (int lane = 0; lane < n; ++lane)
      labels[lane] = item.target[i + lane] == call.ignored ? -1 : Lane(item.target[i + lane]);
    for (Index c = 0, at = i; c < call.classes; ++c, at += call.pixels) {
      const Vec shares = exp_negative(load_first(logits + at, n) - softmax.peak) / softmax.total;
      const Vec grad = (labels == Lane(c) ? shares - real(1) : shares) * share;
      store_first(to + at, labels < 0 ? Vec{} : grad, n);
    }
  });
}

}  // namespace

double cross_entropy(const LossTerms& call, int threads) {
  std::vector<double> parts(call.batch * runs_of(call));
  for_items(call, threads, [&](const Item& item) { parts[item.number] = entropy_of(call, item); });
  double total = 0;
  for (double part : parts) total += part;
  return total / std::max<Index>(call.counted, 1);
}

void cross_entropy_backward(const LossTerms& call, double grad, void* logits_grad, int threads) {
  const real share = real(grad / std::max<Index>(call.counted, 1));
  for_items(call, threads, [&](const Item& item) {
    write_entropy_grad(call, item, share, static_cast<real*>(logits_grad) + item.start);
  });
}

}  // namespace sanain::SANAIN_VARIANT
