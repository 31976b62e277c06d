#pragma once

#include <map>
#include <memory>

#include "memory/phase_runner.h"
#include "memory/state_window.h"
#include "optim/distributed_data_parallel.h"
#include "parallel/rank_grid.h"
#include "roles/job_stop.h"
#include "roles/run_sizes.h"
#include "roles/settings.h"

namespace ebb {

/// What all the roles of a job are built with. It is enough to tell how much memory they need.
struct RoleOptions {
  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  RankGrid grid;
  bool fully_sharded = false;  ///< The weights are sharded over the data-parallel ranks (FSDP).
  TrainJob train;
  MemoryJob memory;
  ParallelJob parallel;
  std::map<std::string, int64_t> idle_steps;  ///< `RoleSpec::idle_steps`, by role.
  /// The roles are only asked for their costs, so `device` need not exist on this machine.
  bool planning_only = false;
  bool all_on_hopper = false;  ///< The costs may count on the kernels for Hopper.
};

/// What roles need in order to be given memory and to run. It exists once the job is planned.
struct RoleRuntime {
  const RunSizes& sizes;
  CopyEngine& engine;
  PhaseRunner& runner;
  StateWindow* window;  ///< It is null if no optimizer state is streamed.
  std::shared_ptr<detail::JobStop> stop;
};

/// Both of the above, for a part that is given its memory when it is constructed.
struct RoleContext {
  RoleOptions options;
  RoleRuntime runtime;
};

/// The ranks of a grid that hold the same parameters, and sum their gradients.
inline DataGroups replica_groups(const RankGrid& grid) {
  return {.dense = grid.data, .expert = grid.expert_data, .all = grid.world};
}

}  // namespace ebb
