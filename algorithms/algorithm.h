#pragma once

#include "algorithms/options.h"
#include "core/json.h"
#include "roles/settings.h"
#include "roles/stage.h"

namespace ebb {

class ExampleSampler;
class RewardScorer;
class Roles;
namespace detail {
class EpisodeRollouts;
}

/// What an algorithm builds its stages from. Everything that it refers to outlives the stages.
struct StageContext {
  Roles& roles;
  RewardScorer& rewards;
  ExampleSampler& examples;
  const TrainJob& train;
  const RolloutJob& rollout;
  const ValidationJob& validation;
  /// It is set if the job has episodes or partial rollouts. `rollout_stages` then samples with it.
  detail::EpisodeRollouts* episodes = nullptr;
  /// The most tokens that the plan allows in one sequence of fixed examples.
  int64_t longest_example = 0;
};

/// An algorithm declares its models and the stages of its step. From these Ebb plans the memory,
/// offloads, runs the step under any parallel layout, and saves and restores checkpoints.
/// algorithms/stages.h has the usual stages, and docs/adding-an-algorithm.md has an example.
class TrainingAlgorithm {
 public:
  virtual ~TrainingAlgorithm() = default;

  virtual ExampleKind examples() const { return ExampleKind::kPrompts; }

  /// Whether the job has to list `rewards`.
  virtual bool uses_rewards() const { return examples() == ExampleKind::kPrompts; }

  /// Whether the job may list `rewards` that the algorithm only measures.
  virtual bool reports_rewards() const { return false; }

  /// The models. The first is the policy, which is trained and exported.
  virtual std::vector<RoleSpec> roles() const = 0;

  /// The stages of `step`, which counts from 1. They start with an empty batch.
  ///
  /// The planner calls this too, with roles that have no storage, and never runs the result. So
  /// only a stage's `run` may compute or change anything.
  virtual Stages stages(const StageContext& context, int64_t step) = 0;

  /// The steps whose stages the planner reads. Between them they must have every phase of the job.
  virtual std::vector<int64_t> planned_steps() const { return {1}; }

  /// The stages that measure the policy on the validation data, as metrics named `val/...`. They
  /// must not change the run. Without any, the job cannot have `data.validation`.
  virtual Stages validation_stages(const StageContext& /*context*/) { return {}; }

  /// What a checkpoint has to hold beside the roles and the place in the data, as a JSON object.
  virtual Json state() const { return Json::object(); }
  virtual void restore(const Json& /*state*/) {}
};

/// Creates the algorithm that `options` select. With `names_reference`, the job gives the reference
/// model a path, so a built-in RL algorithm measures the KL divergence even without a penalty.
std::unique_ptr<TrainingAlgorithm> make_algorithm(const AlgorithmOptions& options,
                                                  bool names_reference);

}  // namespace ebb
