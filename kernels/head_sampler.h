#pragma once

#include "kernels/sampler.h"

namespace ebb::detail {

/// Whether `sample_in_head` can follow the rule, and is faster than sampling from stored logits.
bool samples_in_head(const Tensor& hidden, const Tensor& weight, const SamplingRule& rule);

/// Samples as `sample` does from hidden @ weight.T, without storing those logits. It gives no
/// `leads`.
Sampled sample_in_head(const Tensor& hidden, const Tensor& weight, const Tensor& keys,
                       const Tensor& positions, SoftmaxRule rule);

}  // namespace ebb::detail
