#pragma once

#include "roles/device_context.h"
#include "trainer/config/job.h"

namespace ebb {

/// The hardware that a job is planned for. It need not be the machine that makes the plan.
struct Machine {
  /// Where the job is about to run. All ranks call it, and get the same budgets.
  static Machine of(const Job& job, const DeviceContext& device_context);

  /// Where the job would run on `ranks` ranks of one machine, or with 1 on those that its layout
  /// asks for, 8 to a machine. With `device: cuda` and no GPU here,
  /// that is 80 GB cards with as much host memory as they need.
  static Machine assumed(const Job& job, int ranks);
  [[deprecated("use assumed")]] static Machine imagined(const Job& job, int ranks) {
    return assumed(job, ranks);
  }

  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  int ranks = 1;
  int local_ranks = 1;
  std::optional<int> rank;  ///< This process's rank, if the job is about to run.
  // Both budgets are those of one rank.
  int64_t device_budget = 0;
  int64_t host_budget = 0;
  /// The job runs on the CPU without budgets, so offloading saves nothing.
  bool device_is_host = false;
  int64_t disk_budget = 0;  ///< That of one rank. It is 0 without `memory.disk_path`.
  bool all_on_hopper =
      false;  ///< Every rank's GPU is a Hopper, as one that is absent is taken to be.
};

}  // namespace ebb
