#include "trainer/checkpoint/pinned_models.h"

#include "model/hub/hub.h"
#include "trainer/checkpoint/fingerprints.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/inputs/job_inputs.h"

namespace ebb::detail {
namespace {

/// Leaves the revision of a local folder as it is.
void resolve_on_rank_0(ModelJob& model, const std::string& origin, const Group& world) {
  std::string commit;
  if (world.rank() == 0 && is_on_hub(model.path)) {
    const ModelFiles wanted =
        model.init == ModelJob::Init::kRandom ? ModelFiles::kDescription : ModelFiles::kAll;
    commit = with_context(origin, [&] {
      return locate_model(model.path, wanted, model.revision).filename().string();
    });
  }
  commit = world.first_text(commit);
  if (!commit.empty()) model.revision = commit;
}

void use_recorded_commits(Job& job, const Json& recorded) {
  for (ModelJob* model : used_models(job)) {
    if (const auto commit = recorded_commit(*model, recorded)) model->revision = commit;
  }
}

}  // namespace

std::vector<ModelJob*> used_models(Job& job) {
  std::vector<ModelJob*> models;
  const std::vector<RoleSpec> roles = role_specs(job);
  // A model that `ebb eval` names replaces the policy, unless other roles start from the policy.
  const bool uses_policy = job.evaluated_model.empty() || roles.size() > 1;
  for (const RoleSpec& role : roles) {
    if (uses_policy || role.name != kPolicyRole) models.push_back(&job.model(role.name));
  }
  for (RewardJob& reward : job.rewards) {
    if (job.algorithm.is_rl()) models.push_back(&reward);
  }
  std::erase_if(models, [](const ModelJob* model) { return model->path.empty(); });
  return models;
}

Job pin_hub_models(Job job, const Json& recorded, const Group& world) {
  use_recorded_commits(job, recorded);
  if (world.size() == 1) return job;
  for (ModelJob* model : used_models(job)) {
    resolve_on_rank_0(*model, job.record.locate(model->path_key), world);
  }
  if (!job.evaluated_model.empty()) {
    ModelJob evaluated{.path = job.evaluated_model};
    resolve_on_rank_0(evaluated, "--model", world);
    job.evaluated_revision = evaluated.revision;
  }
  return job;
}

Job with_commits_of(const fs::path& source, Job job) {
  std::vector<fs::path> checkpoints;
  if (fs::exists(source / "manifest.json")) checkpoints.push_back(source);
  for (const int64_t step : checkpoint_steps(source)) {
    checkpoints.push_back(checkpoint_path(source, step));
  }
  for (const fs::path& checkpoint : checkpoints) {
    try {
      use_recorded_commits(job, Manifest::read(checkpoint).state.value("fingerprints", Json()));
      break;
    } catch (const Manifest::Damaged&) {
      continue;  // All of a run's checkpoints record the same commits.
    }
  }
  return job;
}

}  // namespace ebb::detail
