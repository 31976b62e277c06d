#include "model/files/named_tensors.h"

#include "core/log.h"
#include "core/text.h"
#include "model/architectures/registry.h"
#include "model/files/block_scales.h"
#include "model/files/safetensors_header.h"
#include "model/files/stored_head.h"

namespace ebb::detail {

std::string current_name(const Architecture& family, const std::string& name) {
  for (const auto& [older, current] : family.older_prefixes) {
    if (name.starts_with(older)) return current + name.substr(older.size());
  }
  return name;
}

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
  const auto block = read_fp8_block(read_config_fields(folder));
  for (const auto& [name, tensor] : tensors) {
    if (!is_carried(config, name) || name.ends_with(kScalesSuffix)) continue;
    // An export's config states no quantization, so these tensors are dequantized too.
    const auto fp8 = BlockScales::of(name, tensor, tensors, block, folder);
    if (!fp8) {
      carried.push_back(
          {name, tensor.sizes().vec(), tensor.scalar_type(), [values = tensor] { return values; }});
      continue;
    }
    const auto dequantize = [values = tensor, scales = *fp8] {
      Tensor weights = at::empty(values.sizes(), at::kBFloat16);
      scales.dequantize(values, {{0, values.size(0)}, {0, values.size(1)}}, weights);
      return weights;
    };
    carried.push_back({name, tensor.sizes().vec(), at::kBFloat16, dequantize});
  }
  return carried;
}

}  // namespace ebb::detail
