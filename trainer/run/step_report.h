#pragma once

#include "memory/phase_runner.h"
#include "roles/device_context.h"
#include "roles/metrics.h"
#include "trainer/config/job.h"

namespace ebb {

/// A card's dense 16-bit peak: the job's figure, or else its maker's, if the card is a common one.
std::optional<double> peak_tflops(const Job& job, const DeviceContext& device_context);

struct StepCost {
  double seconds;
  int64_t tokens;
  double flops_per_rank;
  std::optional<double> peak_tflops;
  PhaseReport phases;
};

void record_costs(const StepCost& cost, Metrics& metrics);

}  // namespace ebb
