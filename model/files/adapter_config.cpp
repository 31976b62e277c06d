#include "model/files/adapter_config.h"

#include <cmath>

#include "core/hub_names.h"
#include "data/model_file.h"
#include "model/config_fields.h"
#include "model/files/safetensors_header.h"

namespace ebb::detail {
namespace {

const std::string kRemedy = "Merge the adapter with peft's merge_and_unload, and name that model";

/// With any of these settings, a layer is not its base plus one scale times B A.
constexpr std::array kVariants = {"use_dora",
                                  "rank_pattern",
                                  "alpha_pattern",
                                  "lora_bias",
                                  "layer_replication",
                                  "trainable_token_indices",
                                  "alora_invocation_tokens",
                                  "use_qalora",
                                  "use_bdlora",
                                  "arrow_config",
                                  "kasa_config",
                                  "monteclora_config"};

/// These initializations rewrite the base's weights, so the adapter does not fit the published
/// ones.
constexpr std::array kChangeTheBase = {"pissa", "olora", "corda", "astra", "loftq", "lora_ga"};

ConfigFields read_fields(const fs::path& folder) {
  const fs::path file = model_file(folder, kAdapterConfig);
  return {read_json_file(file), file.string() + ": "};
}

void refuse_variants(const ConfigFields& fields) {
  fields.only<std::string>("peft_type", "LORA");
  for (const char* key : kVariants) {
    if (!fields.has(key) || fields.json()[key].empty() || fields.json()[key] == false) continue;
    fields.refuse(key, "Ebb reads only plain LoRA and rsLoRA. " + kRemedy);
  }
  if (fields.get<std::string>("bias", "none") != "none") {
    fields.refuse("bias", "trained biases are not supported. " + kRemedy);
  }
  const nlohmann::json start = fields.json().value("init_lora_weights", nlohmann::json());
  for (const char* method : kChangeTheBase) {
    if (!start.is_string() || !start.get<std::string>().starts_with(method)) continue;
    fields.refuse("init_lora_weights", "that method changes the base's weights. " + kRemedy);
  }
  const auto task = fields.get<std::string>("task_type", "CAUSAL_LM");
  if (task != "CAUSAL_LM" && task != "SEQ_CLS" && task != "FEATURE_EXTRACTION") {
    fields.refuse("task_type", "supported are causal language models and sequence classifiers");
  }
}

}  // namespace

bool holds_adapter(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return fs::exists(folder / name, ignored); };
  return has(kAdapterConfig) && !has(kSingleWeights) && !has(kShardIndex);
}

AdapterBase read_adapter_base(const fs::path& folder) {
  const std::string key = "base_model_name_or_path";
  const ConfigFields fields = read_fields(folder);
  const auto base = fields.get<std::string>(key, "");
  std::error_code ignored;
  if (fs::is_directory(base, ignored)) return {fs::absolute(base).lexically_normal()};
  if (!is_hub_name(base)) {
    fields.refuse(key,
                  "that is neither a folder nor a Hugging Face name. Set it to the model that the "
                  "adapter was trained on");
  }
  return {base, fields.find<std::string>("revision")};
}

LoraConfig read_adapter_scale(const fs::path& folder) {
  constexpr int64_t kDefaultOfPeft = 8;
  const ConfigFields fields = read_fields(folder);
  refuse_variants(fields);
  const int64_t rank = fields.positive("r", kDefaultOfPeft);
  const auto alpha = fields.positive<double>("lora_alpha", kDefaultOfPeft);
  // rsLoRA divides alpha by the rank's square root, and not by the rank.
  return {rank, fields.get("use_rslora", false) ? alpha * std::sqrt(rank) : alpha};
}

}  // namespace ebb::detail
