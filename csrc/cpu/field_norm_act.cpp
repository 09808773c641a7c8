// field_norm_act on x [batch, fields, field_size, pixels]. An item is one field of one sample.
//
// With batch statistics each pass has two parts: sums over the batch, then the result. They run
// over a few fields at a time, so that the second finds its input in the cache. The backward
// pass recomputes the activation's input from x.
#include "../api/field_norm_act.h"
#include "fourier_planes.h"
#include "simd/parallel.h"
#include "simd/pooling.h"

namespace sanain::SANAIN_VARIANT {
namespace {

// Σ (x - centre) and Σ (x - centre)².
Sums centred_sums(Map x, Index length, real centre) {
  Vec first[4] = {}, second[4] = {};
  Index i = 0;
  for (; i + 4 * kLanes <= length; i += 4 * kLanes)
    SANAIN_UNROLL for (int u = 0; u < 4; ++u) {
      const Vec v = x.load(i + u * kLanes, kLanes) - centre;
      first[u] += v, second[u] += v * v;
    }
  for_vectors(length - i, [&](Index j, int n) {
    const Vec v = first_lanes(n) ? x.load(i + j, n) - centre : Vec{};
    first[0] += v, second[0] += v * v;
  });
  return {lane_sum(first[0] + first[1] + first[2] + first[3]),
          lane_sum(second[0] + second[1] + second[2] + second[3])};
}

class Fields {
 public:
  Fields(const FieldNorm& call, int threads)
      : call_(call), threads_(threads), pooling_(call.size, call.pool), pixels_(volume(call.size)),
        length_(call.field_size * pixels_), shifted_(call.shift_all ? length_ : pixels_),
        // Pooling goes through scratch memory, one plane at a time where they are independent.
        planes_(call.pool != Pool::none && !call.to_samples ? 1 : call.field_size),
        spare_size_(call.pool == Pool::none ? 0 : whole_lines(planes_ * pixels_ + kPoolSlack)),
        spare_(scratch_reals(2 * threads * spare_size_)), sums_(call.fields * call.batch) {}

  void forward(Map y) {
    for_groups([&](Index first, Index last) {
      if (call_.batch_stats) take_statistics(first, last);
      if (!y) return;
      for_items(first, last, [&](int worker, Index f, Index b) { forward_item(y, worker, f, b); });
    });
  }

  void backward(const FieldNormGrads& grads) {
    const Map x_grad = map(grads.x), inner = map(grads.residual ? grads.residual : grads.x);
    const Fieldwise norm = call_.fieldwise();
    real* const weight_grad = static_cast<real*>(grads.weight);
    real* const bias_grad = static_cast<real*>(grads.bias);
    for_groups([&](Index first, Index last) {
      for_items(first, last, [&](int worker, Index f, Index b) {
        sums_[f * call_.batch + b] = backward_item(inner, map(grads.y), worker, f, b);
      });
      for (Index f = first; f < last; ++f) {
        const Sums sums = total(f);
        bias_grad[f] = real(sums.first);
        weight_grad[f] = real(sums.second * inverse_spread(norm, f));
      }
      for_items(first, last, [&](int, Index f, Index b) {
        const FieldLine a = line(f);
        const double share = call_.batch_stats ? double(a.scale) / call_.batch : 0;
        const real slope = real(share * weight_grad[f] * inverse_spread(norm, f) / length_);
        const Index at = start(f, b);
        through_norm(x_grad, inner, at, shifted_, a, slope, real(share * bias_grad[f] / shifted_));
        through_norm(x_grad, inner, at + shifted_, length_ - shifted_, a.rest(), slope, 0);
      });
    });
  }

 private:
  template <typename Body>
  void for_groups(Body body) const {
    const Index field_bytes = call_.batch * length_ * sizeof(real);
    const Index group = std::max((2 << 20) / field_bytes, ceil_div(threads_, call_.batch));
    for (Index f = 0; f < call_.fields; f += group) body(f, std::min(f + group, call_.fields));
  }

  template <typename Body>
  void for_items(Index first, Index last, Body body) const {
    const Index count = last - first;
    parallel_for(count * call_.batch, threads_,
                 [&](int worker, Index i) { body(worker, first + i % count, i / count); });
  }

  // Calls body(activator, offset, length, line) for the runs of [at, at + length) that share a
  // `FieldLine`. `at` counts from the start of the item.
  template <typename Body>
  void for_runs(Index at, Index length, const FieldLine& a, Body body) const {
    for (const Index end = at + length; at < end;) {
      const Index count = std::min({kRun, end - at, at < shifted_ ? shifted_ - at : kRun});
      with_activator(call_.activation, [&](auto activate) {
        body(activate, at, count, at < shifted_ ? a : a.rest());
      });
      at += count;
    }
  }

  Map map(const void* data) const { return {data, call_.halves}; }
  Map x() const { return map(call_.x); }
  Index start(Index f, Index b) const { return (b * call_.fields + f) * length_; }

  Sums total(Index f) const {
    Sums sums;
    for (Index b = 0; b < call_.batch; ++b) sums += sums_[f * call_.batch + b];
    return sums;
  }

  FieldLine line(Index f) const { return FieldLine::of(call_.fieldwise(), f); }

  void take_statistics(Index first, Index last) {
    for_items(first, last, [&](int, Index f, Index b) {
      // Each run is centred on its own first element, so that a large mean costs no precision.
      Sums sums;
      const Map item = x() + start(f, b);
      for (Index i = 0; i < shifted_; i += kRun) {
        const Index count = std::min(kRun, shifted_ - i);
        const Sums run = centred_sums(item + i, count, item[i]);
        const double offset = double(item[i]) - x()[start(f, 0)];
        sums +=
            {run.first + count * offset, run.second + offset * (2 * run.first + count * offset)};
      }
      for (Index i = shifted_; i < length_; i += kRun)
        sums.second += centred_sums(item + i, std::min(kRun, length_ - i), 0).second;
      sums_[f * call_.batch + b] = sums;
    });
    for (Index f = first; f < last; ++f) {
      const Sums sums = total(f);  // about the field's first element
      const double offset = sums.first / (call_.batch * shifted_);
      const double variance = (sums.second - offset * sums.first) / (call_.batch * length_);
      static_cast<real*>(call_.mean)[f] = real(x()[start(f, 0)] + offset);
      static_cast<real*>(call_.variance)[f] = real(variance < 0 ? 0 : variance);
    }
  }

  Input input(Index f, Index b) const {
    const Map residual = map(call_.residual);
    return {x() + start(f, b), residual ? residual + start(f, b) : residual};
  }

  // Writes planes_ activated planes, from the item's element `at` on, to `to`.
  void activate_planes(const Map to, const Input in, Index at, const FieldLine field) const {
    if (call_.to_samples) return fourier_planes(call_, to, in, field);
    for_runs(at, planes_ * pixels_, field, [=](auto f, Index i, Index count, auto a) {
      for_vectors(count, [=](Index j, int n) {
        to.store(i - at + j, f(in.inner(i + j, n, a)), n);
      });
    });
  }

  // Its backward pass: writes the gradient of the activation's input, and returns its sum over
  // the shifted channels and its product with the centred x.
  Sums activate_planes_grad(const Map to, const Map grad, const Input in, Index at,
                            const FieldLine field) const {
    if (call_.to_samples) return fourier_planes_grad(call_, to, grad, in, field);
    Sums sums;
    for_runs(at, planes_ * pixels_, field, [&](auto f, Index i, Index count, const auto a) {
      Vec plain{}, weighted{};
      for_vectors(count, [=, &plain, &weighted](Index j, int n) {
        const Vec seed = grad.load(i - at + j, n);
        const Vec v = f.grad(in.inner(i + j, n, a), seed);
        plain += v, weighted += v * in.centred(i + j, n, a);
        to.store(i - at + j, v, n);
      });
      sums += {i < shifted_ ? lane_sum(plain) : 0, lane_sum(weighted)};
    });
    return sums;
  }

  void forward_item(Map y, int worker, Index f, Index b) const {
    const FieldLine a = line(f);
    if (call_.pool == Pool::none) return activate_planes(y + start(f, b), input(f, b), 0, a);
    real* const spare = spare_ + 2 * worker * spare_size_;
    y = y + start(f, b) / pixels_ * pooling_.pooled_size();
    for (Index c = 0; c < call_.field_size; c += planes_) {
      activate_planes(spare, input(f, b), c * pixels_, a);
      for (Index p = 0; p < planes_; ++p, y = y + pooling_.pooled_size())
        pooling_.forward(y, spare + p * pixels_);
    }
  }

  Sums backward_item(Map inner, Map y_grad, int worker, Index f, Index b) const {
    const FieldLine a = line(f);
    inner = inner + start(f, b);
    y_grad = y_grad + start(f, b) / pixels_ * pooling_.pooled_size();
    if (call_.pool == Pool::none) return activate_planes_grad(inner, y_grad, input(f, b), 0, a);
    real *const unpooled = spare_ + 2 * worker * spare_size_, *activated = unpooled + spare_size_;
    Sums sums;
    for (Index c = 0; c < call_.field_size; c += planes_) {
      if (call_.pool == Pool::max) activate_planes(activated, input(f, b), c * pixels_, a);
      for (Index p = 0; p < planes_; ++p, y_grad = y_grad + pooling_.pooled_size())
        pooling_.backward(unpooled + p * pixels_, y_grad, activated + p * pixels_);
      sums += activate_planes_grad(inner + c * pixels_, unpooled, input(f, b), c * pixels_, a);
    }
    return sums;
  }

  void through_norm(const Map x_grad, const Map inner, Index at, Index length, const FieldLine a,
                    real slope, real offset) const {
    const Map from = x() + at;
    for_vectors(length, [=](Index i, int n) {
      const Vec lost = (from.load(i, n) - a.mean) * slope + offset;
      x_grad.store(at + i, inner.load(at + i, n) * a.scale - lost, n);
    });
  }

  const FieldNorm& call_;
  const int threads_;
  const Pooling pooling_;
  const Index pixels_, length_;
  const Index shifted_;  // how many of an item's elements take the mean and the bias
  const Index planes_, spare_size_;
  real* const spare_;
  std::vector<Sums> sums_;  // [field][sample]
};

}  // namespace

void field_norm_act(const FieldNorm& call, void* y, int threads) {
  if (call.batch > 0) Fields(call, threads).forward(Map(y, call.halves));
}

void field_norm_act_backward(const FieldNorm& call, const FieldNormGrads& grads, int threads) {
  if (call.batch > 0) Fields(call, threads).backward(grads);
}

}  // namespace sanain::SANAIN_VARIANT
