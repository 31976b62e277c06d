#pragma once

#include "algorithms/algorithm.h"
#include "core/random.h"
#include "data/order.h"
#include "model/config.h"
#include "rewards/classifier_reward.h"
#include "trainer/inputs/job_data.h"

namespace ebb {

/// Creates the job's algorithm.
std::unique_ptr<TrainingAlgorithm> make_algorithm(const Job& job);

/// The roles of the job's algorithm. For `ebb eval`, these are only those that validation uses, and
/// none of them is trained.
std::vector<RoleSpec> role_specs(const Job& job);

/// One model of a job.
struct JobRole {
  RoleSpec spec;
  const ModelJob* settings;
  /// It is null for a reference that is the policy without its adapters.
  const ModelSource* source;
};

/// A job's models and data, found and checked against each other. No weight is loaded yet.
struct JobInputs {
  ModelSource policy;
  // These are unset for a role that the job does not need, and for a reward that is no model.
  std::optional<ModelSource> reference;
  std::optional<ModelSource> critic;
  std::vector<std::optional<RewardSource>> rewards;
  JobData data;
  /// What the models, files and columns held when they were opened. Only rank 0 of a job that
  /// trains has them.
  Json fingerprints;
  std::map<std::string, ModelSource> others;  ///< The further roles of a registered algorithm.

  /// The step and the place at which the order of the data starts. A run that has gone on from
  /// another's checkpoint with other data, weights or steps' sizes starts there.
  int64_t order_step = 0;
  ExampleOrder::Place order_start;

  /// The job's `train.steps`, or the steps that its `train.data_epochs` take.
  int64_t steps(const Job& job) const;

  /// The algorithm's roles, followed by the reward models.
  std::vector<JobRole> roles(const Job& job) const;

  /// The models that have been opened, by their keys in the job, such as `models.policy`.
  std::map<std::string, ModelSource*> sources(const Job& job);

  /// The order in which the job takes its training examples.
  ExampleOrder order(const Job& job) const;
  std::vector<ExampleOrder::Source> order_sources(const Job& job) const;

  /// Downloads what is missing. An InputError names the setting at fault.
  /// For planning, no weights are needed, and no tokenizer or data where the job bounds its
  /// prompts.
  static JobInputs open(const Job& job, bool for_planning = false,
                        ExampleStorage storage = ExampleStorage::kLists);
};

}  // namespace ebb
