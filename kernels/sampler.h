#pragma once

#include "kernels/log_softmax.h"

namespace ebb {

struct SamplingRule {
  SoftmaxRule softmax;
  bool greedy = false;
  int64_t top_k = 0;  ///< 0 keeps all. Tokens tied with the last one kept are kept too.
  double top_p = 1;   ///< It is a share of the probability that top-k has left.
};

struct Sampled {
  Tensor tokens;
  Tensor logprobs;  ///< Under the softmax, before top-k and top-p.
  Tensor leads;     ///< Of the samples from a row's vocabulary shards, the highest wins.
};

/// Samples a token for each row of logits. The token depends only on the row's logits, on its entry
/// in `keys` (the bits of a RandomKey) and on its entry in `positions`. The logits may start at
/// `first_token`, a multiple of the tile size, from which the result then counts.
Sampled sample(const Tensor& logits, const Tensor& keys, const Tensor& positions,
               const SamplingRule& rule, int64_t first_token = 0);

}  // namespace ebb
