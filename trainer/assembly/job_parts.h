#pragma once

#include "algorithms/example_sampler.h"
#include "episodes/episode_rollouts.h"
#include "rewards/reward_scorer.h"
#include "trainer/assembly/running_job.h"

namespace ebb::detail {

RoleOptions role_options(const Job& job, at::Device device, at::ScalarType dtype,
                         const RankGrid& grid, bool fully_sharded);
RoleOptions role_options(const RunningJob& running);

/// A job's algorithm with its roles, rewards and examples, on one rank. It has no storage at first.
/// The planner and the run build it alike, and only the run materializes it.
class JobParts {
 public:
  /// `job` and `inputs` must outlive the parts.
  JobParts(const Job& job, const JobInputs& inputs, const RoleOptions& options);
  JobParts(const JobParts&) = delete;
  JobParts& operator=(const JobParts&) = delete;

  /// Starts the rewards and the environment, and loads the roles.
  void materialize(const RunningJob& running);

  Stages stages(int64_t step);
  Stages validation_stages(int64_t after_step = 0);

  /// The phases of every stage that the job will run, each once.
  std::vector<Phase> planned_phases();

  TrainingAlgorithm& algorithm() const { return *algorithm_; }
  /// It is null unless the job has episodes or partial rollouts.
  EpisodeRollouts* episodes() const { return episodes_.get(); }
  Roles& roles() { return roles_; }
  ExampleSampler& examples() { return examples_; }
  const ExampleSampler& examples() const { return examples_; }

 private:
  StageContext context() {
    return {roles_,       rewards_,        examples_,       job_.train,
            job_.rollout, job_.validation, episodes_.get(), longest_example_};
  }

  const Job& job_;
  int64_t longest_example_;
  Roles roles_;
  RewardScorer rewards_;
  ExampleSampler examples_;
  std::unique_ptr<EpisodeRollouts> episodes_;
  std::unique_ptr<TrainingAlgorithm> algorithm_;
};

}  // namespace ebb::detail
