#include "trainer/checkpoint/export_checkpoint.h"

#include "core/log.h"
#include "model/files/config_file.h"
#include "model/files/export.h"
#include "model/files/fingerprint.h"
#include "model/files/weights.h"
#include "model/hub/hub.h"
#include "model/language_model.h"
#include "model/scalar_model.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/checkpoint/tile_files.h"

namespace ebb {
namespace {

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

/// Whether an export has tensors that no checkpoint holds.
bool has_untrained_tensors(const Model& model) {
  return !model.config().carried_prefixes.empty() ||
         std::ranges::any_of(model.parameters(), [](const Parameter& parameter) {
           return !parameter.traits.trainable && !parameter.traits.derived;
         });
}

/// What the checkpoint records of the model that a role began with. A critic without a path copies
/// the policy.
Json base_record(const Manifest& manifest, const std::string& role) {
  const Json models =
      manifest.state.value(Json::json_pointer("/fingerprints/models"), Json::object());
  const std::string own_key = concat("models.", role, ".path");
  return models.value(models.contains(own_key) ? own_key : "models.policy.path", Json::object());
}

std::optional<std::string> base_commit(const Manifest& manifest, const std::string& role) {
  const Json base = base_record(manifest, role);
  if (!base.contains("commit")) return std::nullopt;
  return base.at("commit").get<std::string>();
}

/// The folder of the weights that a role never trained, which must be those that the run had.
fs::path find_base(const ExportOptions& options, const Manifest& manifest) {
  const bool given = !options.base.empty();
  const std::string name =
      given ? options.base : manifest.state["roles"][options.role].at("base").get<std::string>();
  const bool lora = manifest.state["roles"][options.role].contains("lora");
  const std::string context =
      given ? "--base"
      : !lora
          ? "the checkpoint holds only the tensors that were trained, so the export needs the base "
            "for the rest. Name it with --base"
          : "the checkpoint holds only LoRA's adapters, so merging them needs the base. Name it "
            "with --base, or export with --adapter";
  return with_context(context, [&] {
    fs::path folder = locate_model(name, ModelFiles::kAll,
                                   given ? std::nullopt : base_commit(manifest, options.role));
    const Json recorded = base_record(manifest, options.role).value("crc32c", Json::object());
    const auto* key = detail::kWeightsFingerprint;
    require_input(
        !recorded.contains(key) ||
            recorded[key] == detail::fingerprint_model(folder, /*with_weights=*/true).at(key),
        "the weights of ", name, " are not those that the ",
        lora ? "adapters were trained on" : "run began with");
    return folder;
  });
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

  const fs::path checkpoint = detail::newest_checkpoint(options.source);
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
  std::optional<fs::path> base;
  std::function<void(const std::string&, const Tensor&)> read_base;
  if (manifest.format > 1 && has_untrained_tensors(*model) && !options.adapter) {
    if (!role.contains("base_seed")) base = find_base(options, manifest);
    read_base = detail::initial_tensors(*model, base, {role.value("base_seed", uint64_t{0})});
  }
  const auto read_tensor = [&](const std::string& name, const Tensor& whole) {
    const std::string kind = options.role + "/weights";
    read_base && !reader.holds(kind, name) ? read_base(name, whole)
                                           : reader.read_whole(kind, name, whole);
  };
  const SaveOptions saving{options.shard_bytes, read_tensor, base_commit(manifest, options.role),
                           base};
  options.adapter ? save_adapter(*model, role.at("base"), partial, saving)
                  : save_model(*model, description, partial, saving);
  Tokenizer::load(description).save(partial);
  publish_folder(partial, target);
  log::info("the ", options.role, " of step ", manifest.step, " is in ", target.string());
}

}  // namespace ebb
