#include "model/files/named_tensors.h"

#include "core/log.h"
#include "core/text.h"
#include "model/architectures/registry.h"
#include "model/files/safetensors_header.h"

namespace ebb::detail {
namespace {

std::string current_name(const Architecture& family, const std::string& name) {
  for (const auto& [older, current] : family.older_prefixes) {
    if (name.starts_with(older)) return current + name.substr(older.size());
  }
  return name;
}

}  // namespace

TensorMap read_named_tensors(const ModelConfig& config, const fs::path& folder) {
  const Architecture& family = architecture_of(config);
  TensorMap tensors;
  for (const auto& [name, tensor] : read_model_tensors(folder)) {
    require_input(tensors.emplace(current_name(family, name), tensor).second, folder.string(),
                  ": tensor '", current_name(family, name), "' is also stored under an older name");
  }
  return tensors;
}

bool is_carried(const ModelConfig& config, const std::string& name) {
  return std::ranges::any_of(config.carried_prefixes,
                             [&](const std::string& prefix) { return name.starts_with(prefix); });
}

std::vector<PromisedTensor> carried_tensors(const ModelConfig& config, const fs::path& folder) {
  if (config.carried_prefixes.empty()) return {};
  if (!fs::exists(folder / kSingleWeights) && !fs::exists(folder / kShardIndex)) {
    log::warning(folder.string(), " has no weights, so the export lacks the tensors under ",
                 join(config.carried_prefixes));
    return {};
  }
  std::vector<PromisedTensor> carried;
  const TensorMap tensors = read_named_tensors(config, folder);
  for (const auto& [name, tensor] : tensors) {
    if (!is_carried(config, name)) continue;
    carried.push_back(
        {name, tensor.sizes().vec(), tensor.scalar_type(), [values = tensor] { return values; }});
  }
  return carried;
}

}  // namespace ebb::detail
