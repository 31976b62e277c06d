// OLMo's RMSNorm of the queries and of the keys, each over all its heads at once. Tensor ranks
// divide those heads, so each pass has one all-reduce. Every device runs these ATen operations.
#pragma once

#include "kernels/attention.h"
#include "parallel/group.h"

namespace ebb::detail {

struct ProjectionNorm {
  /// Each pair has the queries' tensor, and then the keys'.
  using Pair = std::array<Tensor, 2>;

  struct Output {
    Tensor qkv;
    Tensor inverse_rms;  ///< [2, tokens, 1] in fp32, for the backward pass.
  };

  struct Grads {
    Tensor qkv;
    Pair weights;  ///< In fp32.
  };

  /// `weights` have an entry for each of this rank's columns. All of `ranks` must call it together.
  Output forward(const Tensor& qkv, const Pair& weights) const;
  Grads backward(const Tensor& grad, const Tensor& qkv, const Tensor& inverse_rms,
                 const Pair& weights) const;

  AttentionRule rule;
  double eps = 1e-6;
  Group ranks;
};

}  // namespace ebb::detail
