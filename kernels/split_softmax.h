#pragma once

#include "kernels/sampler.h"
#include "parallel/group.h"

namespace ebb {

/// The softmax over logits whose columns a group's ranks hold in equal runs. Only a few numbers of
/// each row cross between them. Every rank gets the result that one rank would, up to rounding.
class SplitSoftmax {
 public:
  explicit SplitSoftmax(Group group) : group_(std::move(group)) {}

  /// The columns that each rank holds. A tile of the sampler never spans two.
  static int64_t width(int64_t vocab_size, int ranks) {
    return ranks == 1 ? vocab_size : round_up(divide_up(vocab_size, ranks), cuda::kTileSize);
  }

  TokenScores score(const Tensor& logits, const Tensor& targets, SoftmaxRule rule) const;

  void score_backward(const Tensor& logits, const Tensor& targets, SoftmaxRule rule,
                      const TokenScores& scores, const Tensor& grad_logprob,
                      const Tensor& grad_entropy) const;

  Sampled sample(const Tensor& logits, const Tensor& keys, const Tensor& positions,
                 const SamplingRule& rule) const;

 private:
  /// This rank's ids that have a token. There may be none.
  Range own_tokens(const Tensor& logits, SoftmaxRule rule) const;

  Tensor truncated(const Tensor& logits, const SamplingRule& rule, const Tensor& log_sum) const;
  Tensor least_rank(const Tensor& ranks, const Tensor& weights, Tensor wanted) const;

  Group group_;
};

}  // namespace ebb
