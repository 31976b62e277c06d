// Gated DeltaNet as ATen operations in fp32, with autograd for its backward pass.
#pragma once

#include "kernels/delta_net.h"

namespace ebb::detail {

/// The reference takes a decode step's rows in groups of this many, which bounds its memory.
constexpr int64_t kReferenceStepRows = 8;

/// The log of each token's decay, [tokens, value_heads], in fp32.
Tensor delta_log_decay(const Tensor& input, const DeltaNetWeights& weights,
                       const DeltaNetRule& rule);

Tensor delta_net_reference(const Tensor& input, const DeltaNetWeights& weights,
                           const DeltaNetRule& rule, const RecurrentContext& context);

DeltaNetGrads delta_net_reference_backward(const Tensor& grad, const Tensor& input,
                                           const DeltaNetWeights& weights, const DeltaNetRule& rule,
                                           const DeltaSegments& segments);

DeltaNetMemory delta_net_reference_memory(const DeltaNetRule& rule);

}  // namespace ebb::detail
