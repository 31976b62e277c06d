// Reads the section `trackers`.
#include "core/secrets.h"
#include "core/settings/variables.h"
#include "trainer/config/program_keys.h"
#include "trainer/config/saved_job.h"
#include "trainer/track/mlflow_client.h"
#include "trainer/track/trackers.h"

namespace ebb::detail {
namespace {

void read_name(Section& in, const std::string& key, std::optional<std::string>& name) {
  in.read(key, name);
  if (name && name->empty()) in.refuse(key + " is empty");
}

/// Whether the job spells out a user or a password, in the place of a variable.
bool has_written_credentials(const std::string& url) {
  const std::string written = redact_secrets(url);
  const size_t at = written.find('@');
  return at != std::string::npos && at < written.find('/', written.find("://") + 3) &&
         !written.substr(0, at).ends_with('}');
}

void check_url(Section& in, const MlflowSettings& mlflow) {
  // A variable that is not set stays in the text, and has a message of its own.
  if (mlflow.url && split_at_variables(*mlflow.url, in.name()).size() > 1) return;
  try {
    mlflow_url(mlflow);
  } catch (const InputError& error) {
    in.refuse(error.what());
  }
}

MlflowSettings read_mlflow(Section& in, bool is_saved) {
  MlflowSettings mlflow;
  in.read_secret("url", mlflow.url);
  read_name(in, "experiment", mlflow.experiment);
  read_name(in, "run_name", mlflow.run_name);
  // A run's own job can be read without the environment that the run had.
  if (mlflow.url || !is_saved) check_url(in, mlflow);
  if (mlflow.url && has_written_credentials(*mlflow.url)) {
    in.refuse(
        "a password in url would be saved with the run. Set MLFLOW_TRACKING_USERNAME and "
        "MLFLOW_TRACKING_PASSWORD instead");
  }
  return mlflow;
}

WandbSettings read_wandb(Section& in) {
  WandbSettings wandb;
  read_name(in, "project", wandb.project);
  if (wandb.project && wandb.project->find_first_of("/\\#?%:") != std::string::npos) {
    in.refuse("W&B allows none of / \\ # ? % : in a project's name. A team goes in entity");
  }
  read_name(in, "entity", wandb.entity);
  read_name(in, "run_name", wandb.run_name);
  in.read("mode", wandb.mode);
  if (wandb.mode && wandb.mode != "online" && wandb.mode != "offline" && wandb.mode != "disabled") {
    in.refuse("mode: expected one of online, offline, disabled, got '" + *wandb.mode + "'");
  }

  wandb.interpreter = read_interpreter(in);
  std::string& program = wandb.interpreter.front();
  const bool is_relative = program.find('/') != std::string::npos && !program.starts_with('/');
  fs::path folder = is_relative ? in.base_of("interpreter") / "." : fs::path();
  in.read_path("folder", folder);
  if (is_relative) program = folder / program;
  return wandb;
}

}  // namespace

std::shared_ptr<const TrackerSettings> read_trackers(Section& root) {
  TrackerSettings settings;
  // A tracker that is off reads no keys, so that it is also off in the job that the run saves.
  root.section("trackers", [&](Section& in) {
    in.section("mlflow", [&](Section& part) {
      if (!in.has("mlflow")) return;
      settings.mlflow = read_mlflow(part, is_saved_job(in.base_of("mlflow") / "job.yaml"));
    });
    in.section("wandb", [&](Section& part) {
      if (in.has("wandb")) settings.wandb = read_wandb(part);
    });
  });
  if (settings.wandb && settings.wandb->mode == "disabled") settings.wandb.reset();
  if (!settings.mlflow && !settings.wandb) return nullptr;
  return std::make_shared<const TrackerSettings>(std::move(settings));
}

}  // namespace ebb::detail
