#include "trainer/checkpoint/export_checkpoint.h"

#include "core/log.h"
#include "model/files/config_file.h"
#include "model/files/export.h"
#include "model/language_model.h"
#include "model/scalar_model.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/checkpoint/tile_files.h"

namespace ebb {
namespace {

fs::path checkpoint_in(const fs::path& source) {
  if (fs::exists(source / "manifest.json")) return source;
  const std::vector<int64_t> steps = checkpoint_steps(source);
  require_input(!steps.empty(), source.string(), " is no checkpoint, nor a run that has one");
  return checkpoint_path(source, steps.front());
}

std::unique_ptr<Model> make_model(const fs::path& folder, const Json& role, at::ScalarType dtype) {
  ModelConfig config = read_model_config(folder);
  if (role.contains("lora")) {
    const Json& lora = role["lora"];
    config.lora = {lora.at("rank"), lora.at("alpha"),
                   lora.at("targets").get<std::vector<std::string>>()};
  }
  if (role.at("scalar_head")) return std::make_unique<ScalarModel>(config, dtype);
  return std::make_unique<LanguageModel>(config, dtype);
}

/// The hub commit of the model that a role began with. A critic without a path copies the policy.
std::optional<std::string> base_commit(const Manifest& manifest, const std::string& role) {
  const Json models =
      manifest.state.value(Json::json_pointer("/fingerprints/models"), Json::object());
  const std::string own_key = concat("models.", role, ".path");
  const Json base =
      models.value(models.contains(own_key) ? own_key : "models.policy.path", Json::object());
  if (!base.contains("commit")) return std::nullopt;
  return base.at("commit").get<std::string>();
}

/// A run that ended without a final checkpoint has its newest weights only in its own export.
bool copy_newer_export(const ExportOptions& options, const fs::path& partial) {
  const std::string name = options.adapter ? "adapter" : "policy";
  const std::optional<int64_t> step = detail::current_export_step(options.source, name);
  if (options.role != "policy" || !step || fs::exists(checkpoint_path(options.source, *step))) {
    return false;
  }
  if (options.shard_bytes && !options.adapter) {
    log::warning("--shard-size has no effect, as the run's own export is copied with its shards");
  }
  fs::create_directories(partial);
  fs::copy(options.source / name, partial, fs::copy_options::recursive);
  return true;
}

}  // namespace

void export_checkpoint(const ExportOptions& options) {
  fs::path target = fs::weakly_canonical(fs::absolute(options.target));
  if (!target.has_filename()) target = target.parent_path();
  require_input(!fs::exists(target) || (fs::is_directory(target) && fs::is_empty(target)),
                target.string(), " exists, and nothing is overwritten");
  const fs::path partial = target.string() + ".partial";
  fs::remove_all(partial);
  if (copy_newer_export(options, partial)) {
    publish_folder(partial, target);
    log::info("the run's export is newer than any checkpoint; its copy is in ", target.string());
    return;
  }

  const fs::path checkpoint = checkpoint_in(options.source);
  const Manifest manifest = Manifest::read(checkpoint);
  require_input(manifest.state.at("roles").contains(options.role), checkpoint.string(),
                " has no role '", options.role, "'");
  const Json& role = manifest.state["roles"][options.role];
  require_input(!options.adapter || role.contains("lora"), "--adapter: the ", options.role,
                " was not trained with LoRA");
  manifest.verify(checkpoint);

  const fs::path description = checkpoint / options.role;
  const auto model =
      make_model(description, role, precision_dtype(manifest.state.at("precision"), at::kCPU));
  const TileReader reader(checkpoint, manifest);
  const auto read_tensor = [&](const std::string& name, const Tensor& whole) {
    reader.read_whole(options.role + "/weights", name, whole);
  };
  const SaveOptions saving{options.shard_bytes, read_tensor, base_commit(manifest, options.role)};
  options.adapter ? save_adapter(*model, role.at("base"), partial, saving)
                  : save_model(*model, description, partial, saving);
  Tokenizer::load(description).save(partial);
  publish_folder(partial, target);
  log::info("the ", options.role, " of step ", manifest.step, " is in ", target.string());
}

}  // namespace ebb
