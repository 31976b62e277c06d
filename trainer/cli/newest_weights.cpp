#include "trainer/cli/newest_weights.h"

#include "core/log.h"
#include "parallel/launcher.h"
#include "trainer/checkpoint/export_checkpoint.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/run_files.h"

namespace ebb::detail {

NewestWeights::NewestWeights(const std::string& name) : model_(name) {
  const fs::path folder = name;
  if (name.empty() || fs::exists(folder / "config.json") || !saved_job_file(folder)) return;
  if (current_export_step(folder, "policy")) {
    model_ = fs::absolute(folder / "policy");
    return;
  }
  require_input(fs::exists(folder / "manifest.json") || !checkpoint_steps(folder).empty(), name,
                " has neither a checkpoint nor an exported policy. Name a model with --model");
  temporary_ = make_temporary_folder();
  model_ = temporary_ / "policy";
  status_ = launch_ranks(1, [&](const Placement& /*placement*/) {
    export_checkpoint({.source = folder, .target = model_});
    return 0;
  });
}

NewestWeights::~NewestWeights() {
  std::error_code ignored;
  if (is_temporary()) fs::remove_all(temporary_, ignored);
}

}  // namespace ebb::detail
