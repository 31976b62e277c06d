#include "model/files/stored_head.h"

#include "core/log.h"
#include "data/model_file.h"
#include "model/architectures/registry.h"
#include "model/files/config_file.h"
#include "model/files/named_tensors.h"
#include "model/files/openrlhf.h"
#include "model/files/safetensors.h"

namespace ebb::detail {
namespace {

Tensor find_tensor(const TensorMap& tensors, const std::string& name) {
  const auto found = tensors.find(name);
  return found == tensors.end() ? Tensor() : found->second;
}

bool has_own_language_head(const TensorMap& tensors, const Naming& naming) {
  const Tensor head = find_tensor(tensors, "lm_head.weight");
  Tensor embeddings = find_tensor(tensors, naming.name_of("tokens") + ".weight");
  if (!embeddings.defined()) {
    embeddings = find_tensor(tensors, naming.backbone.at("tokens") + ".weight");
  }
  return head.defined() && embeddings.defined() &&
         (head.dtype() != embeddings.dtype() || !head.equal(embeddings));
}

/// `transformers` 4 leaves its default of two labels out of a config.json.
bool states_labels(const ConfigFields& config) {
  return !config.child("id2label").json().empty() || config.has("num_labels");
}

}  // namespace

ConfigFields read_config_fields(const fs::path& folder) {
  const fs::path file = model_file(folder, "config.json");
  return {read_json_file(file), file.string() + ": "};
}

void fit_config_to_weights(ModelConfig& config, const fs::path& folder) {
  const TensorMap tensors = read_named_tensors(config, folder);
  const Naming& naming = architecture_of(config).naming;
  if (config.tied_embeddings && has_own_language_head(tensors, naming)) {
    config.tied_embeddings = false;
    log::warning(folder.string(),
                 ": tie_word_embeddings is true, but lm_head.weight differs from the embeddings, "
                 "so both are used. Set tie_word_embeddings: false in config.json");
  }
  if (!config.is_classifier || states_labels(read_config_fields(folder))) return;
  const Tensor head = find_tensor(tensors, naming.name_of("score") + ".weight");
  if (!head.defined() || head.dim() != 2 || head.numel() == 0) return;
  config.labels.resize(head.size(0));
  for (size_t id = 0; id < config.labels.size(); ++id) config.labels[id] = concat("LABEL_", id);
}

void correct_saved_config(const ModelConfig& config, const fs::path& folder) {
  const ModelConfig described = read_model_config(folder);
  const Json copied = read_json_file(folder / "config.json");
  Json corrected = copied;
  if (described.tied_embeddings && !config.tied_embeddings) {
    corrected["tie_word_embeddings"] = false;
  }
  if (config.is_classifier && described.labels.size() != config.labels.size()) {
    corrected["num_labels"] = config.labels.size();
  }
  if (config.is_classifier && is_openrlhf_model(read_config_fields(folder))) {
    corrected["value_head_prefix"] = "score";
    // These were measured on the weights before training.
    for (const char* key : {"mean", "std"}) corrected.erase(key);
  }
  if (corrected != copied) write_file(folder / "config.json", corrected.dump(2) + "\n");
}

}  // namespace ebb::detail
