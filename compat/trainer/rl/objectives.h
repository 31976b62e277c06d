// This header has moved to algorithms/objectives.h.
#pragma once

#include "algorithms/objectives.h"
#include "trainer/roles/update.h"

namespace ebb {

[[deprecated("use the overload for AlgorithmOptions")]] inline Objective policy_objective(
    const LanguageModel& policy, const TrajectoryBatch& batch, Range minibatch, const Job& job,
    const PolicyTerms& terms) {
  return policy_objective(policy, batch, minibatch, job.algorithm, job.rollout.max_new_tokens,
                          terms);
}

[[deprecated("use the overload for AlgorithmOptions")]] inline Objective critic_objective(
    const ScalarModel& critic, const TrajectoryBatch& batch, Range minibatch, const Job& job) {
  return critic_objective(critic, batch, minibatch, job.algorithm, job.rollout.max_new_tokens);
}

}  // namespace ebb
