#pragma once

#include <string>

#include "core/files.h"

namespace ebb {

enum class ModelFiles {
  kDescription,  ///< The config, tokenizer and chat template.
  kAll,          ///< Those and the safetensors weights.
};

/// Whether `text` has the form of a Hugging Face model name: "name" or "owner/name".
bool is_hub_name(const std::string& text);

/// The folder that holds a model's files. `model` is that folder itself, or a Hugging Face name,
/// whose missing files are downloaded into the cache that Python's `huggingface_hub` uses.
fs::path locate_model(const std::string& model, ModelFiles wanted);

}  // namespace ebb
