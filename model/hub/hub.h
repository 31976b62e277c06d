#pragma once

#include <optional>
#include <string>

#include "core/files.h"
#include "core/hub_names.h"

namespace ebb {

enum class ModelFiles {
  kDescription,  ///< The config, tokenizer and chat template.
  kAll,          ///< Those and the safetensors weights.
};

/// Whether `locate_model` would take `model` for a Hugging Face name, and not for a folder.
bool is_on_hub(const std::string& model);

/// The folder that holds a model's files. `model` is that folder itself, or a Hugging Face name,
/// whose missing files are downloaded into the cache that Python's `huggingface_hub` uses.
/// The folder of such a model is named after the commit that `revision`, or else `main`, is at.
fs::path locate_model(const std::string& model, ModelFiles wanted,
                      const std::optional<std::string>& revision = std::nullopt);

}  // namespace ebb
