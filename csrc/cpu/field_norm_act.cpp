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

// Takes the gradient of the activation's input to that of x, for some of a field's channels.
struct ThroughNorm {
  real scale, slope, offset;

  ThroughNorm rest() const { return {scale, slope, 0}; }  // for channels that take no mean
  SANAIN_INLINE Vec operator()(Vec inner, Vec centred) const {
    return inner * scale - (centred * slope + offset);
  }
};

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

  // The gradient of the activation's input, `inner`, is found once for the sums and again for the
  // result, which is quicker than to store it. It is stored if it costs much, or is a result itself.
  void backward(const FieldNormGrads& grads) {
    const bool costly = call_.to_samples || call_.pool == Pool::max;
    const Map inner = map(grads.residual ? grads.residual : costly ? grads.x : nullptr);
    const bool sums = !grads.summed && (grads.weight && grads.bias);
    if (!sums && !inner)
      return for_items(0, call_.fields, [&](int worker, Index f, Index b) {
        x_grad_item(grads, worker, f, b);
      });
    for_groups([&](Index first, Index last) {
      for_items(first, last, [&](int worker, Index f, Index b) {
        sums_[f * call_.batch + b] = inner_item(inner, map(grads.y), worker, f, b);
      });
      for (Index f = first; sums && f < last; ++f) {
        const Sums found = total(f);
        const double spread = inverse_spread(call_.fieldwise(), f);
        static_cast<real*>(grads.bias)[f] = real(found.first);
        static_cast<real*>(grads.weight)[f] = real(found.second * spread);
      }
      for_items(first, last, [&](int worker, Index f, Index b) {
        inner ? x_grad_from(inner, grads, f, b) : x_grad_item(grads, worker, f, b);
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
      // Each item is centred on its own first element, so that a large mean costs no precision.
      const Map item = x() + start(f, b);
      const double offset = double(item[0]) - x()[start(f, 0)];
      Sums sums = centred_sums(item, shifted_, item[0]).moved(offset, shifted_);
      sums.second += centred_sums(item + shifted_, length_ - shifted_, 0).second;
      sums_[f * call_.batch + b] = sums;
    });
    for (Index f = first; f < last; ++f)
      total(f).write_moments(static_cast<real*>(call_.mean)[f],
                             static_cast<real*>(call_.variance)[f], x()[start(f, 0)],
                             call_.batch * shifted_, call_.batch * length_);
  }

  static Sums centred_sums(const Map x, Index length, real centre) {
    VectorSums sums;
    sums.add(length, [=](Index i, int n) __attribute__((always_inline)) {
      return Factors::squared(x.load(i, n) - centre, n);
    });
    return sums.total();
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

  // Its backward pass: writes the gradient of the activation's input, unless `to` is null. Returns
  // its sum over the shifted channels and its product with the centred x.
  Sums activate_planes_grad(const Map to, const Map grad, const Input in, Index at,
                            const FieldLine field) const {
    if (call_.to_samples) return fourier_planes_grad(call_, to, grad, in, field);
    Sums total;
    for_runs(at, planes_ * pixels_, field, [&](auto f, Index i, Index count, const auto a) {
      VectorSums sums;
      sums.add(count, [=](Index j, int n) __attribute__((always_inline)) {
        const Vec inner = f.grad(in.inner(i + j, n, a), grad.load(i - at + j, n));
        if (to) to.store(i - at + j, inner, n);
        return Factors{inner, in.centred(i + j, n, a)};
      });
      const Sums run = sums.total();
      total += {i < shifted_ ? run.first : 0, run.second};
    });
    return total;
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

  // Calls body(place in the item, gradient) for each planes_ planes of the activation's result.
  template <typename Body>
  void for_unpooled(Map y_grad, int worker, Index f, Index b, Body body) const {
    y_grad = y_grad + start(f, b) / pixels_ * pooling_.pooled_size();
    if (call_.pool == Pool::none) return body(0, y_grad);
    real *const unpooled = spare_ + 2 * worker * spare_size_, *activated = unpooled + spare_size_;
    for (Index c = 0; c < call_.field_size; c += planes_) {
      if (call_.pool == Pool::max) activate_planes(activated, input(f, b), c * pixels_, line(f));
      for (Index p = 0; p < planes_; ++p, y_grad = y_grad + pooling_.pooled_size())
        pooling_.backward(unpooled + p * pixels_, y_grad, activated + p * pixels_);
      body(c * pixels_, Map(unpooled));
    }
  }

  Sums inner_item(Map inner, Map y_grad, int worker, Index f, Index b) const {
    const FieldLine a = line(f);
    Sums sums;
    for_unpooled(y_grad, worker, f, b, [&](Index at, Map grad) {
      const Map to = inner ? inner + start(f, b) + at : inner;
      sums += activate_planes_grad(to, grad, input(f, b), at, a);
    });
    return sums;
  }

  ThroughNorm through_norm(const FieldNormGrads& grads, Index f, real scale) const {
    if (!call_.batch_stats) return {scale, 0, 0};
    const double share = double(scale) / call_.batch, spread = inverse_spread(call_.fieldwise(), f);
    return {scale, real(share * static_cast<const real*>(grads.weight)[f] * spread / length_),
            real(share * static_cast<const real*>(grads.bias)[f] / shifted_)};
  }

  // Writes some of an item's gradient. inner(activator, i, n, line) gives that at the activation.
  template <typename Inner>
  void write_x_grad(const FieldNormGrads& grads, Index f, Index b, Index at, Index length,
                    const FieldLine field, const ThroughNorm whole, Inner inner) const {
    const Input in = input(f, b);
    const Map to = map(grads.x) + start(f, b), none = map(nullptr);
    const Map so_far = grads.x_so_far ? map(grads.x_so_far) + start(f, b) : none;
    for_runs(at, length, field, [&](auto activate, Index i, Index count, const auto a) {
      const ThroughNorm through = i < shifted_ ? whole : whole.rest();
      for_vectors(count, [=](Index j, int n) __attribute__((always_inline)) {
        const Vec v = through(inner(activate, i + j, n, a), in.centred(i + j, n, a));
        to.store(i + j, so_far ? v + so_far.load(i + j, n) : v, n);
      });
    });
  }

  void x_grad_from(Map inner, const FieldNormGrads& grads, Index f, Index b) const {
    const FieldLine a = line(f);
    write_x_grad(grads, f, b, 0, length_, a, through_norm(grads, f, a.scale),
                 [from = inner + start(f, b)](auto, Index i, int n, const FieldLine&)
                     __attribute__((always_inline)) { return from.load(i, n); });
  }

  void x_grad_item(const FieldNormGrads& grads, int worker, Index f, Index b) const {
    const FieldLine field = line(f);
    const ThroughNorm through = through_norm(grads, f, field.scale);
    const Input in = input(f, b);
    for_unpooled(map(grads.y), worker, f, b, [&](Index at, const Map grad) {
      write_x_grad(grads, f, b, at, planes_ * pixels_, field, through,
                   [=](auto activate, Index i, int n, const FieldLine& a)
                       __attribute__((always_inline)) {
                         return activate.grad(in.inner(i, n, a), grad.load(i - at, n));
                       });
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
