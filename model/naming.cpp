#include "model/naming.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "model/architectures/registry.h"

namespace ebb {
namespace {

/// Removes "<start><number>." from the front of `layer`, and returns the number with its dot.
std::string take_index(std::string& layer, const std::string& start) {
  const size_t end = layer.find('.', start.size()) + 1;
  std::string index = layer.substr(start.size(), end - start.size());
  layer.erase(0, end);
  return index;
}

}  // namespace

const Naming& Naming::of(Family family) { return architecture_of({.family = family}).naming; }

std::string Naming::name_of(const std::string& layer) const {
  if (heads.contains(layer)) return heads.at(layer);
  if (backbone.contains(layer)) return prefix + backbone.at(layer);
  std::string rest = layer;
  const std::string start = prefix + blocks + take_index(rest, "layers.");
  const std::string of_experts = "mlp.experts.";
  if (!rest.starts_with(of_experts)) {
    require(block.contains(rest), "the model family has no checkpoint name for the layer ", rest);
    return start + block.at(rest);
  }
  const std::string index = take_index(rest, of_experts);
  return start + experts + "." + index + rest + "_proj";
}

std::string detail::peft_name(const Naming& naming, std::string_view target) {
  if (target == kExpertsGateUp) return naming.experts + ".gate_up_proj";
  if (target == kExpertsDown) return naming.experts + ".down_proj";
  return naming.block.at(std::string(target));
}

std::vector<std::string> lora_targets(const ModelConfig& config,
                                      const std::vector<std::string>& modules) {
  const auto matches = [](const std::string& name, const std::string& module) {
    // A name such as "down_proj" would leave out the model's dense MLPs and shared experts.
    if (name.find("experts.") != std::string::npos && module.find("experts.") == std::string::npos)
      return false;
    return name == module || name.ends_with("." + module);
  };
  const Naming& naming = architecture_of(config).naming;
  std::vector<std::string> targets;
  std::vector<std::string> names;
  for (const auto& [layer, name] : naming.block) {
    const bool of_mlp =
        layer == "mlp.gate" || layer == "mlp.up" || layer == "mlp.gate_up" || layer == "mlp.down";
    const bool of_attention = (layer.starts_with("attention.") && !layer.ends_with("_norm")) ||
                              (layer.starts_with("delta_net.") && layer.ends_with("_proj"));
    if (!of_attention && (!of_mlp || config.experts)) continue;
    names.push_back(name);
    if (modules.empty() || std::ranges::any_of(modules, [&, &own = name](const auto& each) {
          return matches(own, each);
        })) {
      targets.push_back(layer);
    }
  }
  for (const std::string_view target : {detail::kExpertsGateUp, detail::kExpertsDown}) {
    if (!config.experts) break;
    const std::string& name = names.emplace_back(detail::peft_name(naming, target));
    if (std::ranges::any_of(modules, [&](const auto& each) { return matches(name, each); })) {
      targets.emplace_back(target);
    }
  }
  for (const std::string& module : modules) {
    require_input(
        std::ranges::any_of(names, [&](const auto& name) { return matches(name, module); }),
        "no adapter can go on '", module, "'; one can on ", join(names));
  }
  return targets;
}

bool is_unused_tensor(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq") || name.ends_with("embeddings.position_ids") ||
         name.starts_with("roberta.pooler.");
}

}  // namespace ebb
