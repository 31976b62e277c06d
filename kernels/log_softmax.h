#pragma once

#include "core/device.h"
#include "kernels/cuda/kernels.h"

namespace ebb {

/// How logits become probabilities. The sampler and the trainer share it, so that they agree.
struct SoftmaxRule {
  int64_t vocab_size = 0;  ///< Ids from here on have no token, and no probability.
  double temperature = 1;

  /// fp32 log-probabilities of the ids that have a token: the reference for every kernel.
  Tensor log_softmax(const Tensor& logits) const;

  cuda::LogitShape shape_of(const Tensor& logits) const;
};

/// One fp32 value for each row of logits.
struct TokenScores {
  Tensor logprob;  ///< The log-probability of the row's target.
  Tensor entropy;
  Tensor log_sum;  ///< The softmax's normaliser, for the backward pass.
};

TokenScores score_tokens(const Tensor& logits, const Tensor& targets, SoftmaxRule rule);

/// Overwrites `logits` with their gradient. They may be some of the columns that gave `scores`, and
/// a target may then lie outside them.
void score_tokens_backward(const Tensor& logits, const Tensor& targets, SoftmaxRule rule,
                           const TokenScores& scores, const Tensor& grad_logprob,
                           const Tensor& grad_entropy);

}  // namespace ebb
