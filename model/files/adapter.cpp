#include "model/files/adapter.h"

#include "model/architectures/registry.h"
#include "model/files/adapter_config.h"
#include "model/files/adapter_tensors.h"

namespace ebb::detail {

void check_adapter(const Model& model, const fs::path& adapter_folder) {
  match_adapter(model, adapter_folder);
}

LoraConfig lora_of_adapter(const ModelConfig& config, const fs::path& adapter_folder) {
  LoraConfig lora = read_adapter_scale(adapter_folder);
  const TensorMap tensors = read_adapter_tensors(config, adapter_folder);
  const Naming& naming = architecture_of(config).naming;
  const auto add_if_adapted = [&](std::string_view target, const std::string& layer) {
    for (int64_t block = 0; block < config.layers; ++block) {
      if (!tensors.contains(naming.name_of(concat("layers.", block, ".", layer)) +
                            ".lora_A.weight"))
        continue;
      lora.targets.emplace_back(target);
      return;
    }
  };
  for (const std::string& target : lora_targets(config, {})) add_if_adapted(target, target);
  add_if_adapted(kExpertsGateUp, "mlp.experts.0.gate_up");
  add_if_adapted(kExpertsDown, "mlp.experts.0.down");
  return lora;
}

void fit_config_to_adapter(ModelConfig& config, const fs::path& adapter_folder) {
  read_adapter_scale(adapter_folder);  // A refused setting explains more than its tensors do.
  const TensorMap tensors = read_adapter_tensors(config, adapter_folder);
  const auto head = tensors.find(architecture_of(config).naming.name_of("score") + ".weight");
  if (head == tensors.end() || head->second.dim() != 2 || head->second.numel() == 0) return;
  config.is_classifier = true;
  const int64_t outputs = head->second.size(0);
  if (std::ssize(config.labels) == outputs) return;
  config.labels.clear();
  for (int64_t id = 0; id < outputs; ++id) config.labels.push_back(concat("LABEL_", id));
}

}  // namespace ebb::detail
