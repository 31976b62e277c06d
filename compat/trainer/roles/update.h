// This header has moved to roles/update.h.
#pragma once

#include "algorithms/objectives.h"
#include "roles/update.h"
#include "trainer/roles/role.h"

namespace ebb {

[[deprecated("use update_stages")]] inline void update(Role& role, const UpdatePhases& phases,
                                                       const Objective& objective,
                                                       const TrajectoryBatch& batch,
                                                       Range minibatch, int64_t step,
                                                       const RunContext& context,
                                                       Metrics& metrics) {
  Update halves(role, objective);
  {
    const auto scope = context.runner.enter(phases.backward);
    halves.backward(batch, minibatch, metrics);
  }
  const auto scope = context.runner.enter(phases.step);
  halves.step(step, metrics);
}

[[deprecated("use loss_weight_column")]] inline Tensor weights_column(const TrajectoryBatch& batch,
                                                                      Range minibatch,
                                                                      const Job& job) {
  return loss_weight_column(batch, minibatch, job.algorithm.aggregation,
                            job.rollout.max_new_tokens);
}

}  // namespace ebb
