#include "algorithms/maths.h"

#include <algorithm>
#include <numeric>

namespace ebb {
namespace {

Tensor clamp_both_ways(const Tensor& values, std::optional<double> limit) {
  return limit ? values.clamp(-*limit, *limit) : values;
}

}  // namespace

Tensor estimate_kl(const Tensor& logprobs, const Tensor& reference, KlEstimator estimator,
                   KlClamps clamps) {
  const Tensor gap = clamp_both_ways(logprobs - reference, clamps.input);
  const Tensor estimate = estimator == KlEstimator::kK1   ? gap
                          : estimator == KlEstimator::kK2 ? gap.square() / 2
                                                          : at::expm1(-gap) + gap;
  return clamp_both_ways(estimate, clamps.output);
}

double adapt_kl_coef(double coef, double kl, double target, int64_t samples, double horizon) {
  return coef *
         (1 + std::clamp(kl / target - 1, -0.2, 0.2) * static_cast<double>(samples) / horizon);
}

Tensor token_rewards(const Tensor& penalties, const Tensor& scores,
                     const std::vector<int64_t>& offsets) {
  const Tensor bounds = at::tensor(offsets);
  const Tensor has_tokens = bounds.diff() > 0;
  return (-penalties)
      .index_add(0, (bounds.slice(0, 1) - 1).masked_select(has_tokens),
                 scores.masked_select(has_tokens));
}

Tensor generalized_advantages(const Tensor& rewards, const Tensor& values,
                              const std::vector<int64_t>& offsets, double gamma, double lam) {
  const std::vector<double> reward = to_vector<double>(rewards);
  const std::vector<double> value = to_vector<double>(values);
  std::vector<float> advantages(reward.size());
  for (size_t response = 0; response + 1 < offsets.size(); ++response) {
    double next_value = 0;
    double advantage = 0;
    for (int64_t t = offsets[response + 1] - 1; t >= offsets[response]; --t) {
      advantage = reward[t] + gamma * next_value - value[t] + gamma * lam * advantage;
      advantages[t] = static_cast<float>(advantage);
      next_value = value[t];
    }
  }
  return at::tensor(advantages);
}

Tensor discounted_returns(const Tensor& rewards, const std::vector<int64_t>& offsets,
                          double gamma) {
  return generalized_advantages(rewards, at::zeros_like(rewards), offsets, gamma, /*lam=*/1);
}

Moments moments_of(const std::vector<double>& scores) {
  if (scores.size() < 2) return {};
  const auto count = static_cast<double>(scores.size());
  double mean = scores[0];
  for (const double score : scores) mean += (score - scores[0]) / count;
  double squares = 0;
  for (const double score : scores) squares += (score - mean) * (score - mean);
  return {mean, std::sqrt(squares / (count - 1))};
}

Tensor group_advantages(const Tensor& scores, const std::vector<Range>& groups, double epsilon,
                        Advantage kind) {
  const Tensor advantages = scores.to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
  for (const Range group : groups) {
    const Tensor own = part_of(advantages, group);
    const Moments moments = moments_of(to_vector<double>(own));
    own.sub_(moments.mean);
    if (kind == Advantage::kGroupNormalized) own.div_(moments.deviation + epsilon);
    if (kind == Advantage::kLeaveOneOut)
      own.mul_(group.size()).div_(std::max<int64_t>(group.size() - 1, 1));
  }
  return advantages.to(at::kFloat);
}

double overlong_reward(int64_t length, int64_t cap, int64_t buffer) {
  const int64_t excess = length - (cap - buffer);
  return excess > 0 ? -static_cast<double>(excess) / static_cast<double>(buffer) : 0;
}

double pass_at_k(int64_t samples, int64_t passed, int64_t k) {
  double all_fail = 1;
  for (int64_t i = 0; i < k; ++i) {
    all_fail *= static_cast<double>(std::max<int64_t>(samples - passed - i, 0)) /
                static_cast<double>(samples - i);
  }
  return 1 - all_fail;
}

Tensor response_sums(const Tensor& column, const std::vector<int64_t>& offsets) {
  return at::segment_reduce(column.to(at::kDouble), "sum", at::tensor(offsets).diff());
}

Tensor spread_over_tokens(const Tensor& values, const std::vector<int64_t>& offsets) {
  return values.repeat_interleave(at::tensor(offsets).diff());
}

Tensor whiten(const Tensor& values) {
  const Tensor centered = values.to(at::kDouble) - values.mean(at::kDouble);
  const Tensor variance = centered.square().sum() / std::max<int64_t>(values.numel() - 1, 1);
  return (centered / (variance + 1e-8).sqrt()).to(at::kFloat);
}

Tensor loss_weights(const std::vector<int64_t>& response_lengths, Aggregation aggregation,
                    int64_t length_cap) {
  const int64_t tokens = std::reduce(response_lengths.begin(), response_lengths.end());
  const int64_t responses = std::ssize(response_lengths) - std::ranges::count(response_lengths, 0);
  std::vector<float> weights;
  for (const int64_t length : response_lengths) {
    if (length == 0) continue;
    const int64_t divisor = aggregation == Aggregation::kTokenMean      ? tokens
                            : aggregation == Aggregation::kSequenceMean ? responses * length
                            : aggregation == Aggregation::kSequenceSum  ? responses
                            : aggregation == Aggregation::kCappedSum    ? responses * length_cap
                                                                        : 1;
    weights.insert(weights.end(), length, 1 / static_cast<float>(divisor));
  }
  return at::tensor(weights);
}

Tensor probability_ratio(const Tensor& logprobs, const Tensor& old_logprobs) {
  constexpr double kMaxLogRatio = 20;
  return (logprobs - old_logprobs).clamp_max(kMaxLogRatio).exp();
}

Tensor clipped_policy_loss(const Tensor& logprobs, const Tensor& old_logprobs,
                           const Tensor& advantages, ClipRule clip) {
  const Tensor ratio = probability_ratio(logprobs, old_logprobs);
  const Tensor loss =
      at::maximum(-advantages * ratio, -advantages * ratio.clamp(1 - clip.low, 1 + clip.high));
  return clip.dual ? at::where(advantages < 0, at::minimum(loss, advantages * -*clip.dual), loss)
                   : loss;
}

Tensor importance_weights(const Tensor& log_ratios, const ImportanceRule& rule) {
  const Tensor ratios = log_ratios.exp();
  const bool truncates = rule.overflow == ImportanceRule::Overflow::kTruncate;
  return ratios.masked_fill(ratios > rule.limit, truncates ? rule.limit : 0);
}

Tensor is_clipped(const Tensor& logprobs, const Tensor& old_logprobs, const Tensor& advantages,
                  ClipRule clip) {
  const Tensor ratio = (logprobs - old_logprobs).exp();
  Tensor if_negative = ratio < 1 - clip.low;
  if (clip.dual) if_negative |= ratio > *clip.dual;
  return ((advantages > 0) & (ratio > 1 + clip.high)) | ((advantages < 0) & if_negative);
}

Tensor clipped_value_loss(const Tensor& values, const Tensor& old_values, const Tensor& returns,
                          double clip) {
  const Tensor clipped = values.clamp(old_values - clip, old_values + clip);
  return at::maximum((values - returns).square(), (clipped - returns).square()) / 2;
}

}  // namespace ebb
