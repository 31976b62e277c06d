#pragma once

#include <vector>

#include "algorithms/options.h"
#include "core/arithmetic.h"
#include "core/device.h"

/// The algorithms' formulas. They take compact columns, which have one entry for each response
/// token that is in the loss, so none of them needs a mask. `offsets` holds where each response
/// starts, followed by the end of the last. See `TrajectoryBatch::compact`.
namespace ebb {

Tensor estimate_kl(const Tensor& logprobs, const Tensor& reference, KlEstimator estimator,
                   KlClamps clamps = {});

/// The coefficient after a step of `samples` whose KL was `kl`.
double adapt_kl_coef(double coef, double kl, double target, int64_t samples, double horizon);

/// The penalties as negative rewards, with each score added at its response's last token.
Tensor token_rewards(const Tensor& penalties, const Tensor& scores,
                     const std::vector<int64_t>& offsets);

/// Generalised advantage estimation, on the host. The value after a response's end is 0.
Tensor generalized_advantages(const Tensor& rewards, const Tensor& values,
                              const std::vector<int64_t>& offsets, double gamma, double lam);

/// Each token's reward plus the discounted later ones of its response.
Tensor discounted_returns(const Tensor& rewards, const std::vector<int64_t>& offsets, double gamma);

struct Moments {
  double mean = 0;
  double deviation = 1;  ///< The standard deviation, with n - 1.
};

/// Equal scores have exactly their own value as their mean, and a standard deviation of 0. As in
/// verl, a single score has nothing to be compared with, and keeps the defaults.
Moments moments_of(const std::vector<double>& scores);

/// Each score's distance from its group's mean: as it is, in standard deviations plus `epsilon`, or
/// from the mean of the others.
Tensor group_advantages(const Tensor& scores, const std::vector<Range>& groups, double epsilon,
                        Advantage kind = Advantage::kGroupNormalized);

/// DAPO's: 0 until the last `buffer` tokens before the cap, and then falling to -1.
double overlong_reward(int64_t length, int64_t cap, int64_t buffer);

/// The chance that some of k samples passes, estimated without bias from `passed` of `samples`.
double pass_at_k(int64_t samples, int64_t passed, int64_t k);

/// The sum of each response's entries, in double.
Tensor response_sums(const Tensor& column, const std::vector<int64_t>& offsets);

/// A column in which each token has its response's value.
Tensor spread_over_tokens(const Tensor& values, const std::vector<int64_t>& offsets);

/// To mean 0 and variance 1, in double, with n - 1. A single value becomes 0.
Tensor whiten(const Tensor& values);

/// Each token's share of a loss over these responses, so that the losses of any split into
/// microbatches sum to the whole. Responses of length 0 do not count.
Tensor loss_weights(const std::vector<int64_t>& response_lengths, Aggregation aggregation,
                    int64_t length_cap = 1);

/// It is capped far outside any clip, because an infinite ratio would turn gradients into NaN.
Tensor probability_ratio(const Tensor& logprobs, const Tensor& old_logprobs);

/// The loss per token.
Tensor clipped_policy_loss(const Tensor& logprobs, const Tensor& old_logprobs,
                           const Tensor& advantages, ClipRule clip);

/// The weight of each token's loss, from the log of the trainer's probability over the sampler's.
Tensor importance_weights(const Tensor& log_ratios, const ImportanceRule& rule);

/// For each token, whether the clip removes its gradient from `clipped_policy_loss`.
Tensor is_clipped(const Tensor& logprobs, const Tensor& old_logprobs, const Tensor& advantages,
                  ClipRule clip);

/// The loss per token.
Tensor clipped_value_loss(const Tensor& values, const Tensor& old_values, const Tensor& returns,
                          double clip);

/// The loss per pair, from the chosen one's score less the rejected one's.
inline Tensor preference_loss(const Tensor& margins) { return -at::log_sigmoid(margins); }

}  // namespace ebb
