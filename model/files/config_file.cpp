#include "model/files/config_file.h"

#include "data/model_file.h"
#include "model/architectures/registry.h"
#include "model/files/description_files.h"
#include "model/files/fp8_config.h"
#include "model/files/openrlhf.h"

namespace ebb {
namespace {

constexpr int64_t kMaxLabels = 100000;

void read_head(const ConfigFields& fields, ModelConfig& config) {
  if (config.is_decoder() && detail::is_openrlhf_model(fields)) {
    config.is_classifier = true;
    config.labels = {"LABEL_0"};
    return;
  }
  const auto classes = fields.get<std::vector<std::string>>("architectures", {});
  const std::string name = classes.empty() ? "" : classes[0];
  config.is_classifier = name.ends_with("ForSequenceClassification") || !config.is_decoder();
  const bool supported =
      name.empty() || name.ends_with("ForSequenceClassification") ||
      (config.is_decoder() &&
       (name.ends_with("ForCausalLM") || name == "GPT2LMHeadModel" || name == "GPT2Model")) ||
      (!config.carried_prefixes.empty() && name.ends_with("ForConditionalGeneration"));
  if (!supported) {
    fields.refuse("architectures", "supported are causal language models and sequence classifiers");
  }
  if (!config.is_classifier) return;
  const ConfigFields names = fields.child("id2label");
  const int64_t count =
      names.json().empty() ? fields.positive("num_labels", 2) : std::ssize(names.json());
  if (count > kMaxLabels) fields.refuse("num_labels", concat("the limit is ", kMaxLabels));
  for (int64_t id = 0; id < count; ++id) {
    config.labels.push_back(names.get(concat(id), concat("LABEL_", id)));
  }
}

Tokens read_stop_tokens(const ConfigFields& fields) {
  if (!fields.has("eos_token_id")) return {};
  if (fields.json()["eos_token_id"].is_array()) return *fields.find<Tokens>("eos_token_id");
  return {*fields.find<TokenId>("eos_token_id")};
}

ConfigFields fields_of(const fs::path& folder, const std::string& name) {
  const fs::path file = model_file(folder, name);
  return {read_json_file(file), file.string() + ": "};
}

}  // namespace

ModelConfig read_model_config(const fs::path& folder) {
  require_input(fs::exists(folder / "config.json") || !fs::exists(folder / "adapter_config.json"),
                folder.string(),
                " holds a LoRA adapter alone; name its base, or a model that it is merged into");
  const ConfigFields fields = fields_of(folder, "config.json");
  detail::read_fp8_block(fields);  // It refuses every other kind of quantization.
  ModelConfig config = read_architecture(fields);
  if (detail::states_mxfp4(fields) &&
      architecture_of(config).expert_storage != ExpertStorage::kInterleaved) {
    fields.child("quantization_config")
        .refuse("quant_method", "that is supported only for gpt_oss");
  }
  fields.only("add_cross_attention", false);
  read_head(fields, config);
  config.init_deviation = fields.positive<double>("initializer_range", 0.02);
  // OpenRLHF scores the last token even if it is the pad token, which `transformers` would skip.
  if (!config.pad_token && !detail::is_openrlhf_model(fields)) {
    config.pad_token = fields.find<TokenId>("pad_token_id");
  }
  if (fs::exists(folder / "generation_config.json")) {
    config.stop_tokens = read_stop_tokens(fields_of(folder, "generation_config.json"));
  }
  if (config.stop_tokens.empty()) config.stop_tokens = read_stop_tokens(fields);
  if (config.stop_tokens.empty())
    config.stop_tokens = read_stop_tokens(fields.child("text_config"));
  return config;
}

void write_model_config(const fs::path& source, const fs::path& target, const std::string& dtype,
                        bool new_scalar_head) {
  Json config = read_json_file(model_file(source, "config.json"));
  config["dtype"] = config["torch_dtype"] = dtype;  // As transformers 5 and 4 spell it.
  config.erase("quantization_config");  // The weights were dequantized when they were read.
  if (new_scalar_head) {
    const ModelConfig described = read_model_config(source);
    const Architecture& family = architecture_of(described);
    config["architectures"] = {family.class_stem + family.classifier_class};
    config["id2label"] = {{"0", "LABEL_0"}};
    config["label2id"] = {{"LABEL_0", 0}};
    config.erase("num_labels");
  }
  write_file(target / "config.json", config.dump(2) + "\n");
  for (const char* name : detail::kProcessorFiles) {
    if (fs::exists(source / name)) write_file(target / name, read_file(model_file(source, name)));
  }
  if (!new_scalar_head && fs::exists(source / "generation_config.json")) {
    write_file(target / "generation_config.json",
               read_file(model_file(source, "generation_config.json")));
  }
}

void write_stop_tokens(const fs::path& folder, const Tokens& stop_tokens) {
  const ModelConfig config = read_model_config(folder);
  if (config.is_classifier || stop_tokens.empty() || config.stop_tokens == stop_tokens) return;
  const fs::path file = folder / "generation_config.json";
  Json generation = Json::object();
  if (fs::exists(file)) {
    generation = read_json_file(file);
    // With this flag, transformers would rebuild the file's values from config.json.
    generation.erase("_from_model_config");
  } else {
    const Json model = read_json_file(folder / "config.json");
    for (const char* key : {"bos_token_id", "pad_token_id"}) {
      if (model.contains(key)) generation[key] = model[key];
    }
  }
  generation["eos_token_id"] = stop_tokens;
  write_file(file, generation.dump(2) + "\n");
}

}  // namespace ebb
