#include "trainer/cli/newest_weights.h"

#include "core/log.h"
#include "parallel/launcher.h"
#include "trainer/checkpoint/export_checkpoint.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/run_files.h"

namespace ebb::detail {

NewestWeights::NewestWeights(const std::string& name, bool as_adapter) : model_(name) {
  const fs::path folder = name;
  if (name.empty() || fs::exists(folder / "config.json") || !saved_job_file(folder)) return;
  const char* exported =
      as_adapter && current_export_step(folder, "adapter") ? "adapter" : "policy";
  if (current_export_step(folder, exported)) {
    model_ = fs::absolute(folder / exported);
    return;
  }
  require_input(fs::exists(folder / "manifest.json") || !checkpoint_steps(folder).empty(), name,
                " has neither a checkpoint nor an exported policy. Name a model with --model");
  temporary_ = make_temporary_folder();
  model_ = temporary_ / "policy";
  status_ = launch_ranks(1, [&](const Placement& /*placement*/) {
    const Json roles = Manifest::read(newest_checkpoint(folder)).state.at("roles");
    export_checkpoint({.source = folder,
                       .target = model_,
                       .adapter = as_adapter && roles.at("policy").contains("lora")});
    return 0;
  });
}

NewestWeights::~NewestWeights() {
  std::error_code ignored;
  if (is_temporary()) fs::remove_all(temporary_, ignored);
}

}  // namespace ebb::detail
