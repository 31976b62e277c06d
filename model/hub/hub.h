#pragma once

#include <optional>
#include <string>

#include "core/files.h"

namespace ebb {

enum class ModelFiles {
  kDescription,  ///< The config, tokenizer and chat template.
  kAll,          ///< Those and the safetensors weights.
};

/// Whether `text` has the form of a Hugging Face model name: "name" or "owner/name".
bool is_hub_name(const std::string& text);

/// Whether `text` can be the name of a branch, a tag or a commit, such as "v1.0" or "refs/pr/1".
bool is_hub_revision(const std::string& text);

/// Whether `locate_model` would take `model` for a Hugging Face name, and not for a folder.
bool is_on_hub(const std::string& model);

/// The folder that holds a model's files. `model` is that folder itself, or a Hugging Face name,
/// whose missing files are downloaded into the cache that Python's `huggingface_hub` uses.
/// The folder of such a model is named after the commit that `revision`, or else `main`, is at.
fs::path locate_model(const std::string& model, ModelFiles wanted,
                      const std::optional<std::string>& revision = std::nullopt);

}  // namespace ebb
