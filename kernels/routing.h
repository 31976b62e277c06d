#pragma once

#include "kernels/grouped_products.h"

namespace ebb::detail {

/// Both are [tokens, experts for each token], the best expert first.
struct ExpertChoice {
  Tensor experts;
  Tensor weights;  ///< Their probabilities in fp32. If `normalized`, a token's add up to 1.
};

/// `logits` is [tokens, experts], in fp32.
ExpertChoice choose_experts(const Tensor& logits, int64_t per_token, bool normalized);

/// Gives each choice of an expert a row. The rows are in the order of their experts, and those of
/// one expert in the order of their tokens.
struct Routing {
  static Routing of(const Tensor& chosen, int64_t experts);

  /// Copies each token to its rows.
  Tensor dispatch(const Tensor& tokens) const;

  /// The sum of each token's rows, times their `weights` if those are defined.
  Tensor combine(const Tensor& rows, const Tensor& weights = {}) const;

  /// The gradients of `rows` and of `weights` in `combine`.
  std::pair<Tensor, Tensor> combine_backward(const Tensor& grad, const Tensor& rows,
                                             const Tensor& weights) const;

  Tensor places;  ///< The row of each choice: [tokens, experts for each token].
  RowRuns runs;
};

}  // namespace ebb::detail
