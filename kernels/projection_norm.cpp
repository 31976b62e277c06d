#include "kernels/projection_norm.h"

#include "kernels/batch_invariant.h"

namespace ebb::detail {
namespace {

/// Views of the queries and of the keys, each [tokens, columns].
ProjectionNorm::Pair projections(const Tensor& qkv, const AttentionRule& rule) {
  return {rule.queries(qkv).flatten(1), rule.keys(qkv).flatten(1)};
}

/// The ranks have equally many columns, and equally many ranks hold each KV head. So the mean over
/// all columns is the mean of the ranks' own means.
Tensor mean_over(const Group& ranks, const ProjectionNorm::Pair& own_means) {
  Tensor means = at::stack(own_means);
  if (ranks.size() == 1) return means;
  ranks.all_reduce(means).wait();
  return means.div_(ranks.size());
}

}  // namespace

ProjectionNorm::Output ProjectionNorm::forward(const Tensor& qkv, const Pair& weights) const {
  const Pair inputs = projections(qkv, rule);
  const auto mean_square = [&](const Tensor& x) {
    const Tensor squares = x.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true).square_();
    return row_sums(squares, rule.batch_invariant) / x.size(1);
  };
  const Tensor inverse_rms =
      mean_over(ranks, {mean_square(inputs[0]), mean_square(inputs[1])}).add_(eps).rsqrt_();
  const Tensor normed = qkv.clone();
  const Pair outputs = projections(normed, rule);
  for (int i = 0; i < 2; ++i) outputs[i].copy_((inputs[i] * inverse_rms[i]).mul_(weights[i]));
  return {normed, inverse_rms};
}

ProjectionNorm::Grads ProjectionNorm::backward(const Tensor& grad, const Tensor& qkv,
                                               const Tensor& inverse_rms,
                                               const Pair& weights) const {
  const Pair inputs = projections(qkv, rule);
  const Pair output_grads = projections(grad, rule);
  Grads grads{grad.clone()};
  Pair own_means;
  for (int i = 0; i < 2; ++i) {
    const Tensor products = (inputs[i] * inverse_rms[i]).mul_(output_grads[i]);
    grads.weights[i] = products.sum(0);
    own_means[i] = products.mul_(weights[i]).mean(1, true);
  }
  const Tensor slopes = mean_over(ranks, own_means).mul_(inverse_rms).neg_();
  const Pair input_grads = projections(grads.qkv, rule);
  for (int i = 0; i < 2; ++i) {
    input_grads[i].copy_(
        (inputs[i] * slopes[i]).addcmul_(output_grads[i], weights[i]).mul_(inverse_rms[i]));
  }
  return grads;
}

}  // namespace ebb::detail
