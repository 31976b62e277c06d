#pragma once

#include <map>
#include <string>

#include "core/device.h"
#include "core/files.h"

namespace ebb {

/// Tensors by name.
using TensorMap = std::map<std::string, Tensor>;

/// Read-only views of a memory-mapped file, whose header is checked against its size.
TensorMap read_safetensors(const fs::path& file);

/// All the tensors of a model folder: `model.safetensors`, or the shards that its index names.
TensorMap read_model_tensors(const fs::path& folder);

/// Tensors may be on any device, and pass through the host one at a time.
void write_safetensors(const fs::path& file, const TensorMap& tensors);

}  // namespace ebb
