#pragma once

#include <set>

#include "plan/workload.h"
#include "roles/roles.h"

namespace ebb::detail {

/// The memory that each rank has.
struct MemoryBudget {
  int64_t device_bytes = 0;
  int64_t host_bytes = 0;
  bool device_is_host = false;  ///< The device's memory counts against the host's budget too.
  int64_t disk_bytes = 0;  ///< With 0, nothing is stored on a disk or read from a model's files.

  bool holds(const MemoryPlan& plan) const {
    return plan.fits() &&
           (!device_is_host || plan.device_peak_bytes() + plan.host_bytes() <= host_bytes);
  }
};

/// A job as one rank would build it, without storage.
struct RankDescription {
  std::shared_ptr<Roles> roles;
  std::vector<Phase> phases;  ///< Each phase of a step once. See `distinct_phases`.
};

struct PlanInputs {
  int ranks = 1;
  GridShape grid;
  MemoryBudget budget;
  Workload workload;
  /// The offload switches that the job sets, by role.
  std::map<std::string, std::map<State, bool>> offload_switches;
  /// Is called for one rank of each pipeline stage, with a grid of fake process groups.
  std::function<RankDescription(const RankGrid&)> describe;
  std::set<std::string> roles_with_files;  ///< Those whose weights are loaded, and not random.
};

/// What the planner decides for one pipeline stage.
struct StagePlan {
  MemoryPlan memory;
  RunSizes sizes;
  double expected_seconds = 0;     ///< The time of a step.
  int64_t decoding_sequences = 0;  ///< Those of full length that a rank decodes at once.
  int64_t checkpoint_bytes = 0;    ///< The size of one checkpoint of the whole job.
};

/// Places each state in each phase, and chooses the sizes that the job leaves open. The result has
/// one entry for each pipeline stage. If the job does not fit, the plans are the smallest there
/// are.
std::vector<StagePlan> make_plan(const PlanInputs& inputs);

}  // namespace ebb::detail
