// Ebb names each expert's tensors apart, as "experts.3.gate_proj.weight". Some checkpoints, and all
// of `peft`'s adapters, stack those of a block into one.
#pragma once

#include "model/architectures/registry.h"
#include "model/files/safetensors.h"

namespace ebb::detail {

/// Replaces each stacked tensor with views of its experts. One that cannot be such a stack stays.
TensorMap unstack_experts(const TensorMap& stored, ExpertStorage storage);

/// A model's tensors as the family's checkpoints hold them. A stack is made only when it is
/// written.
std::vector<PromisedTensor> stack_experts(const std::vector<PromisedTensor>& tensors,
                                          ExpertStorage storage);

/// An adapter's tensors as `peft` holds them, with `target_parameters` for the experts.
std::vector<PromisedTensor> stack_expert_adapters(const std::vector<PromisedTensor>& tensors,
                                                  ExpertStorage storage);

/// The reverse of that. Each lora_A must be a matrix, with a lora_B beside it that is one too.
TensorMap unstack_expert_adapters(const TensorMap& stored, const ModelConfig& config);

}  // namespace ebb::detail
