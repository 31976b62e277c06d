#include "model/files/weights.h"

#include "core/error.h"
#include "kernels/random_fill.h"
#include "model/files/config_file.h"
#include "model/files/safetensors.h"
#include "model/files/weight_names.h"

namespace ebb {
namespace {

const std::string kLanguageHead = "lm_head.weight";

/// A tensor of the model with its values in the checkpoint, which are undefined for a new head.
struct Source {
  StoredTensor stored;
  Tensor values;
};

bool is_new_head(const Model& model, const StoredTensor& stored) {
  return stored.name == "score.weight" && !model.config().is_classifier;
}

Tensor take(TensorMap& tensors, const std::string& name) {
  const auto entry = tensors.extract(name);
  return entry ? entry.mapped() : Tensor();
}

/// Tied weights may be stored under either name, or under both.
Tensor merge_tied(const Tensor& embeddings, const Tensor& head, const fs::path& folder) {
  if (!embeddings.defined() || !head.defined()) return embeddings.defined() ? embeddings : head;
  require_input(embeddings.dtype() == head.dtype() && embeddings.equal(head), folder.string(),
                ": tie_word_embeddings is true, but ", kLanguageHead,
                " differs from the embeddings");
  return embeddings;
}

std::vector<Source> match(const Model& model, const fs::path& folder) {
  TensorMap tensors = read_model_tensors(folder);
  const std::string prefix = backbone_prefix(model.config().family);
  std::vector<Source> sources;
  for (const StoredTensor& stored : stored_tensors(model)) {
    Tensor values = take(tensors, stored.name);
    if (!values.defined() && stored.name.starts_with(prefix)) {
      values = take(tensors, stored.name.substr(prefix.size()));
    }
    if (stored.parameter->name == "tokens.weight" && model.config().tied_embeddings) {
      values = merge_tied(values, take(tensors, kLanguageHead), folder);
    }
    if (values.defined()) {
      require_input(values.sizes() == stored.view().sizes(), folder.string(), ": tensor '",
                    stored.name, "' has shape ", values.sizes(), ", but config.json implies ",
                    stored.view().sizes());
      require_input(values.is_floating_point(), folder.string(), ": tensor '", stored.name,
                    "' has dtype ", values.scalar_type(), "; expected floating point");
    } else {
      require_input(is_new_head(model, stored), folder.string(), ": tensor '", stored.name,
                    "' is missing");
    }
    sources.push_back({stored, values});
  }
  for (const auto& [name, tensor] : tensors) {
    require_input(is_stored_buffer(name) || name == kLanguageHead, folder.string(), ": tensor '",
                  name, "' has no place in the model that config.json describes");
  }
  return sources;
}

void prepare(Model& model, std::string_view operation) {
  model.parameters().require_resident(operation);
  model.parameters().await_updates();
  for (Parameter& parameter : model.parameters()) parameter.allocate();
  model.fill_derived_tables();
}

void randomize(const Model& model, const StoredTensor& stored, RandomKey key) {
  const Tensor rows = stored.transposed ? stored.view().t() : stored.view();
  if (rows.dim() == 1) {
    rows.fill_(stored.name.ends_with(".bias") ? 0 : 1);
    return;
  }
  // Trained hidden states have a few very large entries, so a new head has to start small.
  const double small = 1.0 / static_cast<double>(model.config().hidden_size + 1);
  fill_normal(rows, key.at(stored.name),
              is_new_head(model, stored) ? small : model.config().init_deviation);
}

}  // namespace

void check_weights(const Model& model, const fs::path& folder) { match(model, folder); }

void load_weights(Model& model, const fs::path& folder, RandomKey key) {
  const std::vector<Source> sources = match(model, folder);
  prepare(model, "load_weights");
  for (const auto& [stored, values] : sources) {
    if (values.defined()) {
      stored.view().copy_(values);
    } else {
      randomize(model, stored, key);
    }
  }
}

void randomize_weights(Model& model, RandomKey key) {
  prepare(model, "randomize_weights");
  for (const StoredTensor& stored : stored_tensors(model)) randomize(model, stored, key);
}

void save_model(const Model& model, const fs::path& source, const fs::path& target) {
  model.parameters().require_resident("save_model");
  model.parameters().await_updates();
  TensorMap tensors;
  for (const StoredTensor& stored : stored_tensors(model)) tensors[stored.name] = stored.view();
  fs::create_directories(target);
  write_safetensors(target / "model.safetensors", tensors);
  write_model_config(source, target, std::string(c10::getDtypeNames(model.dtype()).first));
}

}  // namespace ebb
