#include "trainer/cli/newest_weights.h"

#include "core/log.h"
#include "parallel/launcher.h"
#include "trainer/checkpoint/export_checkpoint.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/run_files.h"

namespace ebb::detail {

namespace {

/// An adapter names its base by a path, which cannot stand for random weights.
bool has_adapter_on_files(const fs::path& folder) {
  if (!fs::exists(folder / "manifest.json") && checkpoint_steps(folder).empty()) {
    return fs::exists(folder / "adapter");
  }
  const Json policy = Manifest::read(newest_checkpoint(folder)).state.at("roles").at("policy");
  return policy.contains("lora") && !policy.contains("base_seed");
}

}  // namespace

NewestWeights::NewestWeights(const std::string& name, bool as_adapter) : model_(name) {
  const fs::path folder = name;
  if (name.empty() || fs::exists(folder / "config.json") || !saved_job_file(folder)) return;
  as_adapter = as_adapter && has_adapter_on_files(folder);
  const char* exported = as_adapter ? "adapter" : "policy";
  if (current_export_step(folder, exported)) {
    model_ = fs::absolute(folder / exported);
    return;
  }
  require_input(fs::exists(folder / "manifest.json") || !checkpoint_steps(folder).empty(), name,
                " has neither a checkpoint nor an exported policy. Name a model with --model");
  temporary_ = make_temporary_folder();
  model_ = temporary_ / "policy";
  status_ = launch_ranks(1, [&](const Placement& /*placement*/) {
    export_checkpoint({.source = folder, .target = model_, .adapter = as_adapter});
    return 0;
  });
}

NewestWeights::~NewestWeights() {
  std::error_code ignored;
  if (is_temporary()) fs::remove_all(temporary_, ignored);
}

}  // namespace ebb::detail
