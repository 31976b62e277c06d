#include "trainer/checkpoint/model_paths.h"

#include "core/crc32c.h"
#include "model/files/adapter.h"
#include "model/hub/hub.h"
#include "trainer/checkpoint/export_checkpoint.h"
#include "trainer/checkpoint/fingerprints.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/pinned_models.h"
#include "trainer/checkpoint/run_files.h"

namespace ebb::detail {
namespace {

constexpr const char* kStartFolder = "start";
constexpr const char* kSourceFile = ".source";

bool is_run_or_checkpoint(const fs::path& path) {
  return !fs::exists(path / "config.json") && !fs::exists(path / "adapter_config.json") &&
         saved_job_file(path);
}

std::string source_of(const fs::path& kept) {
  return fs::exists(kept / kSourceFile) ? read_file(kept / kSourceFile) : "";
}

/// Ebb replaces an export whole and never rewrites its files, so a hard link keeps their contents.
void link_or_copy(const fs::path& from, const fs::path& to) {
  fs::create_directories(to);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(from)) {
    const fs::path target = to / entry.path().lexically_relative(from);
    std::error_code not_linked;
    entry.is_directory() ? void(fs::create_directory(target))
                         : fs::create_hard_link(fs::canonical(entry), target, not_linked);
    if (not_linked) fs::copy_file(entry, target);
  }
}

}  // namespace

ModelPaths::~ModelPaths() {
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove_all(temporary_, ignored);
}

/// Returns the folder with the newest weights of a run or a checkpoint: the run's own export if
/// that is current, and otherwise a new export in `target`. If the checkpoint has no model named
/// `role`, its policy is used.
fs::path ModelPaths::newest_weights(const fs::path& path, const std::string& role,
                                    const fs::path& target) const {
  const std::vector<int64_t> steps = checkpoint_steps(path);
  const fs::path checkpoint = steps.empty() ? path : checkpoint_path(path, steps.front());
  const Json roles = fs::exists(checkpoint / "manifest.json")
                         ? Manifest::read(checkpoint).state.at("roles")
                         : Json::object();
  const std::string taken = roles.contains(role) ? role : kPolicyRole;
  for (const char* exported : {"adapter", "policy"}) {
    if (taken == kPolicyRole && current_export_step(path, exported))
      return fs::absolute(path) / exported;
  }
  require_input(!roles.empty(), path.string(), " has neither a checkpoint nor an exported policy");
  const bool is_adapter = roles.at(taken).contains("lora");
  if (use_ == Use::kPlan && !is_adapter) return checkpoint / taken;
  export_checkpoint({.source = checkpoint, .target = target, .role = taken, .adapter = is_adapter});
  return target;
}

std::string ModelPaths::weights_of(const std::string& path, const std::string& role,
                                   const fs::path& run) {
  // The folder is named after the source run and not its checkpoint, because the link `best` may
  // lead to another checkpoint on resume.
  const fs::path origin =
      run_of_checkpoint(path).empty() ? fs::path(path) : run_of_checkpoint(path);
  const fs::path name =
      fs::path(kStartFolder) / concat(role, "-", std::hex, crc32c(origin.string()));
  fs::path kept = run / name;
  const bool is_there = !is_on_hub(path) && is_run_or_checkpoint(path);
  const bool has_begun =
      !checkpoint_steps(run).empty() || fs::exists(run / "policy") || fs::exists(run / "adapter");
  if (fs::exists(kept) && (has_begun || (!is_there && source_of(kept) == path))) {
    if (source_of(kept) != path)
      log::warning("the run began with the weights of ", source_of(kept),
                   ", and keeps them in place of ", path);
    return kept;
  }
  const bool is_inherited = !parent_run_.empty() && source_of(parent_run_ / name) == path;
  if (!is_there && !is_inherited) return path;
  if (use_ != Use::kTraining) {
    if (temporary_.empty()) temporary_ = make_temporary_folder();
    return newest_weights(path, role, temporary_ / name.filename());
  }
  const fs::path fresh = concat(kept.string(), ".new");
  fs::remove_all(fresh);
  const fs::path found = is_inherited ? parent_run_ / name : newest_weights(path, role, fresh);
  if (found != fresh) link_or_copy(found, fresh);
  write_file(fresh / kSourceFile, path);
  publish_folder(fresh, kept);
  return kept;
}

/// Returns the rank of the adapter, or 0 for another model.
int64_t ModelPaths::resolve_model(ModelJob& model, const std::string& role, const fs::path& run,
                                  const Group& world) {
  if (model.init == ModelJob::Init::kRandom || !model.adapter.empty()) return 0;
  const std::optional<std::string> pinned = recorded_commit(model, recorded_);
  std::optional<Adapter> adapter;
  if (world.rank() == 0) {
    model.path = weights_of(model.path, role, run);
    adapter = find_adapter(model.path, pinned ? pinned : model.revision);
  }
  model.path = world.first_text(model.path);
  // The folder of an adapter from the hub is named after its commit.
  const std::string folder_name =
      world.first_text(adapter ? adapter->folder.filename().string() : "");
  if (world.max(adapter ? 1 : 0) == 0) return 0;
  if (!adapter)
    adapter =
        find_adapter(model.path, is_on_hub(model.path) ? std::optional(folder_name) : std::nullopt);
  require_input(adapter.has_value(), "rank ", world.rank(), " cannot see the adapter in ",
                model.path);
  model.path = adapter->base;
  model.revision = adapter->base_revision;
  model.adapter = adapter->folder;
  return adapter->lora.rank;
}

void ModelPaths::resolve(Job& job, const Group& world) {
  std::map<const ModelJob*, RoleSpec> roles;
  for (const RoleSpec& role : role_specs(job)) roles[&job.model(role.name)] = role;
  for (ModelJob* model : used_models(job)) {
    const RoleSpec role = roles.contains(model) ? roles[model] : RoleSpec{.name = model->path_key};
    const int64_t rank = with_context(job.record.locate(model->path_key), [&] {
      return resolve_model(*model, role.name, job.output_dir, world);
    });
    if (!role.trained) continue;
    LoraJob& lora = job.trained_model(role.name).lora;
    if (lora.rank == 0) lora.rank = rank;
  }
  if (!job.evaluated_model.empty()) {
    ModelJob model{.path = job.evaluated_model, .revision = job.evaluated_revision};
    with_context("--model", [&] { resolve_model(model, kPolicyRole, job.output_dir, world); });
    std::tie(job.evaluated_model, job.evaluated_revision, job.evaluated_adapter) =
        std::tie(model.path, model.revision, model.adapter);
  }
  if (!job.evaluates) job.check();
}

}  // namespace ebb::detail
