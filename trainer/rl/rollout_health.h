#pragma once

#include "trainer/config/job.h"
#include "trainer/metrics.h"
#include "trainer/rewards/sample.h"

namespace ebb::detail {

/// The share of the samples that reached the limit on new tokens without ending.
double truncated_share(const Samples& samples);

/// The share of the groups whose samples all have the same score. Where a prompt has only one
/// sample, all the samples count as one group.
double equal_group_share(const Samples& samples, int64_t samples_per_prompt);

/// Reports how many of a step's samples cannot teach the policy anything, and warns if most cannot.
class RolloutHealth {
 public:
  explicit RolloutHealth(const Job& job) : job_(job) {}

  void report(const Samples& samples, int64_t step, Metrics& metrics);

 private:
  const Job& job_;
  int64_t truncated_steps_ = 0;
  int64_t equal_steps_ = 0;
};

}  // namespace ebb::detail
