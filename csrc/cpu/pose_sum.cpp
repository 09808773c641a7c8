// pose_sum: evidence [batch, classes, poses] to logits [batch, classes]. An item is a sample.
#include "../api/pose_sum.h"

#include "simd/parallel.h"
#include "simd/softmax.h"

namespace sanain::SANAIN_VARIANT {
namespace {

std::vector<real> log_prior(const PoseSum& call) {
  const real* const raw = static_cast<const real*>(call.raw_prior);
  std::vector<real> found(call.poses);
  for (Index g = 0; g < call.poses; ++g) found[g] = real(call.sharpness) * raw[g];
  const Softmax softmax = softmax_of(found.data(), call.poses);
  for (real& each : found) each = real(-softmax.minus_log_share(each));
  return found;
}

// Calls body(the place of a logit, its joint(offset, count), the softmax of that).
template <typename Body>
void for_logits(const PoseSum& call, const std::vector<real>& prior, int threads, Body body) {
  const Index numbers = call.batch * call.classes * round_up(call.poses, kLanes);
  parallel_for(call.batch, threads_for(numbers, threads), [&](int, Index b) {
    for (Index at = b * call.classes; at < (b + 1) * call.classes; ++at) {
      const real* const evidence = static_cast<const real*>(call.evidence) + at * call.poses;
      const auto joint = [&](Index g, int n) {
        return load_first(evidence + g, n) + load_first(prior.data() + g, n);
      };
      body(at, joint, Softmax(call.poses, joint));
    }
  });
}

}  // namespace

void pose_sum(const PoseSum& call, void* logits, int threads) {
  for_logits(call, log_prior(call), threads, [=](Index at, auto, const Softmax& softmax) {
    static_cast<real*>(logits)[at] = real(softmax.log_total());
  });
}

void pose_sum_backward(const PoseSum& call, const void* logits_grad, void* evidence_grad,
                       void* raw_prior_grad, int threads) {
  const std::vector<real> prior = log_prior(call);
  real* const grads = static_cast<real*>(evidence_grad);
  for_logits(call, prior, threads, [&](Index at, auto joint, const Softmax& softmax) {
    const real grad = static_cast<const real*>(logits_grad)[at];
    for_vectors(call.poses, [&](Index g, int n) {
      store_first(grads + at * call.poses + g, softmax.shares(joint(g, n)) * grad, n);
    });
  });
  if (!raw_prior_grad) return;
  std::vector<double> by_pose(call.poses);
  for (Index at = 0; at < call.batch * call.classes; ++at)
    for (Index g = 0; g < call.poses; ++g) by_pose[g] += grads[at * call.poses + g];
  double total = 0;
  for (double each : by_pose) total += each;
  for (Index g = 0; g < call.poses; ++g)
    static_cast<real*>(raw_prior_grad)[g] =
        real(call.sharpness * (by_pose[g] - total * std::exp(double(prior[g]))));
}

}  // namespace sanain::SANAIN_VARIANT
