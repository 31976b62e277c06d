#include "model/hub/located_model.h"

#include "data/chat/template_files.h"
#include "model/files/adapter.h"
#include "model/files/adapter_config.h"
#include "model/files/config_file.h"
#include "model/files/stored_head.h"
#include "model/files/weights.h"
#include "model/hub/cache.h"
#include "model/hub/settings.h"

namespace ebb::detail {
namespace {

std::string origin_of_base(const std::string& adapter) {
  return concat(adapter, ": base_model_name_or_path in ", kAdapterConfig);
}

bool is_cached_as_plain_model(const std::string& model, const std::string& revision) {
  if (!is_hub_revision(revision)) return false;
  const hub::ModelCache cache(hub::Settings::from_environment().cache, model);
  const auto commit = cache.commit_of(revision);
  return commit && cache.has(*commit, "config.json") && !holds_adapter(cache.snapshot(*commit));
}

}  // namespace

LocatedModel LocatedModel::of(const std::string& model, ModelFiles wanted,
                              const std::optional<std::string>& revision) {
  const fs::path own = locate_model(model, wanted, revision);
  if (!holds_adapter(own)) return {own};
  // An adapter that will be refused is not worth the download of its base.
  if (wanted == ModelFiles::kAll) read_adapter_scale(own);
  const AdapterBase base = read_adapter_base(own);
  return {with_context(origin_of_base(model),
                       [&] { return locate_model(base.model, wanted, base.revision); }),
          own};
}

ModelConfig LocatedModel::read_config() const {
  ModelConfig config = read_model_config(folder);
  fit_config_to_weights(config, folder);
  if (!adapter.empty()) fit_config_to_adapter(config, adapter);
  return config;
}

const fs::path& LocatedModel::tokenizer_folder() const {
  return !adapter.empty() && Tokenizer::exists_in(adapter) ? adapter : folder;
}

const fs::path& LocatedModel::template_folder() const {
  return !adapter.empty() && ChatTemplate::exists_in(adapter) ? adapter : folder;
}

TextEncoder LocatedModel::load_encoder(TokenizerPipeline pipeline) const {
  TextEncoder encoder(Tokenizer::load(tokenizer_folder(), pipeline), tokenizer_folder());
  // A template from the other folder still gets the special tokens of this tokenizer.
  if (template_folder() != tokenizer_folder() && ChatTemplate::exists_in(template_folder())) {
    encoder.use_chat_template(TemplateFiles::read(template_folder()).chat);
  }
  return encoder;
}

void LocatedModel::load_into(Model& model) const {
  load_weights(model, folder, {}, {.adapter = adapter});
}

// It is defined here, as model/files/ does not use the hub.
std::optional<Adapter> find_adapter(const std::string& model,
                                    const std::optional<std::string>& revision) {
  fs::path folder = model;
  if (is_on_hub(model)) {
    if (is_cached_as_plain_model(model, revision.value_or("main"))) return std::nullopt;
    folder = locate_model(model, ModelFiles::kDescription, revision);
  }
  if (folder.empty() || !holds_adapter(folder)) return std::nullopt;
  const AdapterBase base = read_adapter_base(folder);
  const ModelConfig config = with_context(origin_of_base(model), [&] {
    return read_model_config(locate_model(base.model, ModelFiles::kDescription, base.revision));
  });
  return Adapter{folder, base.model, base.revision, lora_of_adapter(config, folder)};
}

}  // namespace ebb::detail
