#pragma once

#include "plan/plan.h"
#include "roles/run_sizes.h"
#include "trainer/assembly/layout.h"
#include "trainer/planning/machine.h"

namespace ebb {

namespace detail {

/// The sizes of the batches that a job's data and settings allow.
Workload workload_of(const Job& job, const JobInputs& inputs);

}  // namespace detail

/// A job's memory on one rank, and the sizes chosen for it. It depends on the job and the models'
/// configs alone, so all ranks make the same one.
struct JobPlan {
  static JobPlan make(const Job& job, const JobInputs& inputs, const Machine& machine);

  bool fits() const;

  /// What LibTorch's allocator may hold: its planned share, and whatever the plan leaves over.
  int64_t allocator_limit() const;

  Machine machine;
  Layout layout;
  std::vector<MemoryPlan> stages;
  /// This rank's stage. If the job is only being planned, or some stage does not fit, it is the
  /// worst.
  MemoryPlan memory;
  RunSizes sizes;
  double expected_step_seconds = 0;
  int64_t decoding_sequences = 0;  ///< Those of full length that a rank decodes at once.
  int64_t checkpoint_bytes = 0;
  int64_t most_checkpoints = 0;  ///< That are on the disk at once, with one that is being written.
};

}  // namespace ebb
