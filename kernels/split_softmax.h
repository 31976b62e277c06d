#pragma once

#include <functional>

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

  /// The same for logits that `score_own` keeps to itself. It gets targets among `tokens`, which
  /// count from the first of them.
  TokenScores score(Range tokens, const Tensor& targets,
                    const std::function<TokenScores(const Tensor& targets)>& score_own) const;

  void score_backward(const Tensor& logits, const Tensor& targets, SoftmaxRule rule,
                      const TokenScores& scores, const Tensor& grad_logprob,
                      const Tensor& grad_entropy) const;

  Sampled sample(const Tensor& logits, const Tensor& keys, const Tensor& positions,
                 const SamplingRule& rule) const;

  /// This rank's ids that have a token, if it has `width` columns. There may be none.
  Range own_tokens(int64_t width, SoftmaxRule rule) const;

  /// The rule for those ids. A rank without any runs the kernels on one column, and is ignored.
  static SoftmaxRule own_rule(Range tokens, SoftmaxRule rule) {
    return {std::max<int64_t>(tokens.size(), 1), rule.temperature};
  }

 private:
  Tensor truncated(const Tensor& logits, const SamplingRule& rule, const Tensor& log_sum) const;
  Tensor least_rank(const Tensor& ranks, const Tensor& weights, Tensor wanted) const;

  Group group_;
};

}  // namespace ebb
