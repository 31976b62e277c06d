#pragma once

#include "roles/device_context.h"
#include "trainer/config/job.h"

namespace ebb {

/// What a job is planned for. It need not be at hand.
struct Machine {
  /// Where the job is about to run. All ranks call it, and get the same budgets.
  static Machine of(const Job& job, const DeviceContext& device_context);

  /// Where the job would run on `ranks` ranks of one machine, or with 1 on those that its layout
  /// asks for, 8 to a machine. With `device: cuda` and no GPU here,
  /// that is 80 GB cards with as much host memory as they need.
  static Machine imagined(const Job& job, int ranks);

  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  int ranks = 1;
  int local_ranks = 1;
  std::optional<int> rank;  ///< This one, if the ranks are at hand.
  // Both are one rank's.
  int64_t device_budget = 0;
  int64_t host_budget = 0;
  bool device_is_host = false;  ///< On the CPU without budgets: offloading would save nothing.
};

}  // namespace ebb
