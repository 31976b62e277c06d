#pragma once

#include <optional>
#include <string>

#include "core/files.h"
#include "model/model.h"

/// LoRA adapters as `peft` saves them. `LoadOptions::adapter` in weights.h loads one.
namespace ebb::detail {

struct Adapter {
  fs::path folder;
  std::string base;  ///< A Hugging Face name, or the absolute path of a folder.
  std::optional<std::string> base_revision;
  /// What continues it. The targets follow from its tensors, and `alpha` includes rsLoRA's factor.
  LoraConfig lora;
};

/// Unset if `model`, a folder or a Hugging Face name, is no adapter. It downloads the adapter's
/// files and its base's config. A plain model that is in the cache costs no request.
std::optional<Adapter> find_adapter(const std::string& model,
                                    const std::optional<std::string>& revision = std::nullopt);

/// Checks that the model can continue the adapter if it has `config().lora`, and otherwise that the
/// adapter can be merged into it. The model needs no storage.
void check_adapter(const Model& model, const fs::path& adapter_folder);

/// The rank, alpha and targets with which a model of this `config` continues the adapter.
LoraConfig lora_of_adapter(const ModelConfig& config, const fs::path& adapter_folder);

/// Makes the base's `config` that of a classifier if the adapter holds a classifier's head.
void fit_config_to_adapter(ModelConfig& config, const fs::path& adapter_folder);

}  // namespace ebb::detail
