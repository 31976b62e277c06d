#pragma once

#include "kernels/cuda/matmul.h"
#include "kernels/split_softmax.h"

namespace ebb::detail {

/// The language head of a model, or this tensor rank's rows of it.
struct LanguageHead {
  /// Whether a head of so many rows computes its logits in two parts and joins them, so that they
  /// exist twice for a moment.
  static bool is_computed_in_two(int64_t rows, bool batch_invariant);

  /// [rows, the head's rows], in fp32.
  Tensor logits(const Tensor& hidden) const;

  /// Whether the logits can stay in the registers of one kernel.
  bool is_fused(const Tensor& hidden) const;

  Tensor weight;
  double cap = 0;  ///< Unless it is 0, the logits are soft-capped, and so kept in memory.
  bool batch_invariant = false;
};

/// Samples from a whole head. Each log-probability has the bits that HeadScores gives its token.
Sampled sample_as_scored(const Tensor& hidden, const LanguageHead& head, const Tensor& keys,
                         const Tensor& positions, const SamplingRule& rule);

/// Scores some rows with the language head, from logits that are never rounded to 16 bits. On
/// Hopper, in bf16, the logits do not leave the matmul's registers.
class HeadScores {
 public:
  /// `backward` may be called only if `for_backward` is set.
  HeadScores(const SplitSoftmax& softmax, const Tensor& hidden, const LanguageHead& head,
             const Tensor& targets, SoftmaxRule rule, bool for_backward);

  /// The memory that it takes for each logit, in bytes.
  static double logit_bytes(at::ScalarType dtype, bool fused);

  const TokenScores& scores() const { return scores_; }

  /// The gradient of this rank's logits, in the dtype of the weights.
  struct Grad {
    /// `rows` times the factors, if there are any.
    Tensor scaled(const Tensor& rows) const;

    Tensor matrix;
    Tensor row_factors;  ///< If this is defined, each row of `matrix` lacks its factor.
  };

  /// Either gradient may be undefined. Call it at most once.
  Grad backward(const Tensor& grad_logprob, const Tensor& grad_entropy);

 private:
  TokenScores score_fused(const Tensor& hidden, const Tensor& weight, const Tensor& own_targets,
                          bool for_backward);

  cuda::detail::HeadArgs fused_args(const Tensor& targets) const;

  Tensor targets_;  // They count from this rank's first token, and may lie outside its tokens.
  Range tokens_;
  SoftmaxRule rule_;  // It covers this rank's tokens.
  at::ScalarType dtype_;
  Tensor logits_;  // The fused kernel keeps scaled probabilities in their place.
  Tensor slopes_;  // The derivative of the cap at each logit.
  // These two are defined only by the fused kernel.
  Tensor tiles_;
  Tensor target_logits_;
  TokenScores scores_;
};

}  // namespace ebb::detail
