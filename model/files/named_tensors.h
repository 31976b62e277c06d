#pragma once

#include "model/architectures/registry.h"
#include "model/files/safetensors.h"

namespace ebb::detail {

/// The name that a tensor of an older checkpoint has now.
std::string current_name(const Architecture& family, const std::string& name);

/// A folder's tensors, under the names that the model's family has now.
TensorMap read_named_tensors(const ModelConfig& config, const fs::path& folder);

/// Whether an export copies this tensor, which is no part of the model.
bool is_carried(const ModelConfig& config, const std::string& name);

/// The tensors that an export copies from `folder`. If that has no weights, there are none, and a
/// warning says so.
std::vector<PromisedTensor> carried_tensors(const ModelConfig& config, const fs::path& folder);

}  // namespace ebb::detail
