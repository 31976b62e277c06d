#pragma once

#include <vector>

#include "core/arithmetic.h"
#include "core/device.h"
#include "trainer/rl/options.h"

/// The algorithms' formulas, on packed columns: one entry per response token, so nothing needs a
/// mask. `offsets` holds where each response starts, and then the end of the last.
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

/// Each score's distance from its group's mean, in deviations (with n - 1) plus `epsilon`. It is
/// exactly 0 in a group of equal scores, or of one.
Tensor group_advantages(const Tensor& scores, const std::vector<Range>& groups, double epsilon);

/// The sum of each response's entries, in double.
Tensor response_sums(const Tensor& column, const std::vector<int64_t>& offsets);

/// A column in which each token has its response's value.
Tensor spread_over_tokens(const Tensor& values, const std::vector<int64_t>& offsets);

/// To mean 0 and variance 1, in double, with n - 1. A single value becomes 0.
Tensor whiten(const Tensor& values);

/// Each token's share of a loss over these responses, so that any split of it sums to the whole.
Tensor loss_weights(const std::vector<int64_t>& response_lengths, Aggregation aggregation);

/// The loss per token.
Tensor clipped_policy_loss(const Tensor& logprobs, const Tensor& old_logprobs,
                           const Tensor& advantages, ClipRule clip);

/// The loss per token.
Tensor clipped_value_loss(const Tensor& values, const Tensor& old_values, const Tensor& returns,
                          double clip);

}  // namespace ebb
