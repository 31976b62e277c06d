#pragma once

#include "kernels/attention.h"

namespace ebb {

/// A copy of `qkv` in which each query and key head is RMS-normalised, as in Qwen3. With
/// `unit_offset`, the gains are 1 + weight.
Tensor normalize_heads(const Tensor& qkv, const Tensor& query_weight, const Tensor& key_weight,
                       const AttentionRule& rule, double eps, bool unit_offset = false);

struct HeadNormGrads {
  Tensor qkv;
  Tensor weights;  ///< [2, head_size] in fp32: the queries', then the keys'.
};

HeadNormGrads normalize_heads_backward(const Tensor& grad, const Tensor& qkv,
                                       const Tensor& query_weight, const Tensor& key_weight,
                                       const AttentionRule& rule, double eps,
                                       bool unit_offset = false);

}  // namespace ebb
