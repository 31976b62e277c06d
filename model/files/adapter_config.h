#pragma once

#include <optional>
#include <string>

#include "core/files.h"
#include "model/config.h"

namespace ebb::detail {

inline constexpr const char* kAdapterConfig = "adapter_config.json";
inline constexpr const char* kAdapterWeights = "adapter_model.safetensors";

/// Whether the folder holds an adapter, and no whole model beside it.
bool holds_adapter(const fs::path& folder);

struct AdapterBase {
  std::string model;  ///< A Hugging Face name, or the absolute path of a folder.
  std::optional<std::string> revision;
};

/// As in `peft`, a relative path starts at the working directory.
AdapterBase read_adapter_base(const fs::path& folder);

/// The rank and the alpha, without targets. A setting that Ebb cannot honour is an InputError.
LoraConfig read_adapter_scale(const fs::path& folder);

}  // namespace ebb::detail
