#include "model/wrap_policy.h"

#include "core/error.h"
#include "core/text.h"
#include "model/architectures/registry.h"

namespace ebb {
namespace {

using Policy = WrapOptions::Policy;

/// Whether the class is a half of a block. Each also goes by its name in `transformers`.
bool is_half_block(const std::string& layer_class, const ModelConfig& config) {
  std::vector<std::string> blocks = {"Block"};
  std::vector<std::string> halves = {"SelfAttention", "Mlp"};
  const std::string& stem = config.class_stem;
  if (!stem.empty()) {
    blocks.push_back(stem + architecture_of(config).block_class);
    halves.insert(halves.end(), {stem + "Attention", stem + "MLP"});
  }
  const bool is_half = std::ranges::count(halves, layer_class) > 0;
  require_input(is_half || std::ranges::count(blocks, layer_class) > 0,
                "the model has no layer class '", layer_class, "'; it has ", join(blocks), ", ",
                join(halves));
  return is_half;
}

/// "layers.3" or "layers.3.mlp", or nothing outside the blocks.
std::string section_of(const std::string& name, bool halves) {
  if (!name.starts_with("layers.")) return "";
  const size_t dot = name.find('.', name.find('.') + 1);
  return name.substr(0, halves ? name.find_first_of("._", dot + 1) : dot);
}

/// Adds to the last unit, or starts a new one where the key changes.
struct Cutter {
  void add(Parameter& parameter, const std::string& key, int64_t least = 0) {
    if (units.empty() || (key != last_key && size >= least)) {
      units.emplace_back();
      size = 0;
    }
    units.back().push_back(&parameter);
    size += parameter.weight.numel();
    last_key = key;
  }

  UnitSequence units;
  std::string last_key;
  int64_t size = 0;
};

}  // namespace

UnitSequences wrap(Model& model, const WrapOptions& options) {
  const Policy policy = options.policy;
  bool halves = is_half_block(options.layer_class, model.config()) || policy == Policy::kSize;
  for (const std::string& name : options.further_classes) {
    halves = is_half_block(name, model.config()) || halves;
  }
  const bool lora_units = options.lora_units || policy == Policy::kLora;
  // Tied embeddings are used at both ends of a pass, so they stay gathered through it.
  const bool tied = model.config().tied_embeddings;
  Cutter layers;
  Cutter adapters;
  Cutter ends;
  for (Parameter& parameter : model.parameters()) {
    if (parameter.traits.derived) continue;
    const std::string section = section_of(parameter.name, halves);
    const size_t adapter = parameter.name.find(".lora_");
    if (lora_units && adapter != std::string::npos) {
      adapters.add(parameter, parameter.name.substr(0, adapter));
    } else if (policy == Policy::kDisabled || (tied && section.empty())) {
      ends.add(parameter, "");
    } else {
      layers.add(parameter, section, policy == Policy::kSize ? options.min_parameters : 0);
    }
  }
  return {layers.units, adapters.units, ends.units};
}

UnitSequence detail::layers_of(Model& model) {
  Cutter layers;
  for (Parameter& parameter : model.parameters()) {
    const std::string section = section_of(parameter.name, /*halves=*/false);
    if (model.config().tied_embeddings && section.empty() && !layers.units.empty()) {
      layers.units.front().push_back(&parameter);
    } else {
      layers.add(parameter, section);
    }
  }
  return layers.units;
}

}  // namespace ebb
