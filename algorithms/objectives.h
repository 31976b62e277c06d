#pragma once

#include "algorithms/options.h"
#include "roles/update.h"

namespace ebb {

/// A column that holds each token's share of the minibatch's loss, and 0 outside the loss mask.
/// `length_cap` is the divisor of `Aggregation::kCappedSum`.
Tensor loss_weight_column(const TrajectoryBatch& batch, Range minibatch, Aggregation aggregation,
                          int64_t length_cap = 1);

/// The surrogate loss of a policy gradient algorithm. This class is PPO's, and a subclass that
/// `register_policy_loss` names replaces it. All the tensors have one entry for each token.
class PolicyLoss {
 public:
  virtual ~PolicyLoss() = default;

  /// Only `logprobs` has a gradient.
  virtual Tensor per_token(const Tensor& logprobs, const Tensor& old_logprobs,
                           const Tensor& advantages, ClipRule clip) const;

  /// Whether the clip binds. Its mean is the metric `policy/clip_fraction`.
  virtual Tensor clipped(const Tensor& logprobs, const Tensor& old_logprobs,
                         const Tensor& advantages, ClipRule clip) const;
};

struct PolicyTerms {
  SoftmaxRule softmax;
  double kl_coef = 0;   ///< Of the KL term in the loss.
  Tensor own_logprobs;  ///< A column on the device. The update leaves its log-probabilities there.
};

/// The surrogate loss, with the entropy bonus and the KL term.
Objective policy_objective(const LanguageModel& policy, const TrajectoryBatch& batch,
                           Range minibatch, const AlgorithmOptions& options, int64_t length_cap,
                           const PolicyTerms& terms);

/// PPO's clipped value loss.
Objective critic_objective(const ScalarModel& critic, const TrajectoryBatch& batch, Range minibatch,
                           const AlgorithmOptions& options, int64_t length_cap);

namespace detail {

/// The column of logs of the trainer's probability over the sampler's, of each token or of its
/// whole response. The batch must have its `old_logprobs`.
Tensor importance_log_ratios(const TrajectoryBatch& batch, const ImportanceRule& rule);

}  // namespace detail
}  // namespace ebb
