#pragma once

#include "algorithms/algorithm.h"
#include "algorithms/example_sampler.h"
#include "rewards/reward_scorer.h"
#include "roles/roles.h"
#include "roles/update.h"

namespace ebb {

/// Replaces the batch with responses to the next `rollout.prompts_per_step` prompts. If the step
/// restarts, these stages take further prompts.
Stages rollout_stages(const StageContext& context, int64_t step);

/// Samples responses to the validation prompts, scores them with the job's rewards if it has any,
/// and reports the rewards, pass@k and the lengths.
Stages rollout_validation_stages(const StageContext& context);

/// Fills a column of the batch with a role's log-probabilities of the responses.
Stage logprobs_stage(Role& role, const std::string& phase, SoftmaxRule rule,
                     Tensor TrajectoryBatch::* column);

/// Fills the batch's `old_logprobs`, with a pass of the policy. With `train.exact_rollout` there is
/// no pass, because it would give the rollout's own.
Stage old_logprobs_stage(const StageContext& context);

using ObjectiveFor = std::function<Objective(const TrajectoryBatch& batch, Range minibatch)>;

/// Updates a role on the batch: `train.epochs` times over it, with one optimizer step for each
/// `train.minibatch_samples` samples.
Stages update_stages(const StageContext& context, Role& role, int64_t step,
                     const ObjectiveFor& objective_for);

/// How many minibatches `update_stages` cuts a step's batch into.
int64_t minibatch_count(const StageContext& context);

/// The samples of one of `count` minibatches. They are consecutive, and as even as they can be.
inline Range minibatch_of(const TrajectoryBatch& batch, int64_t index, int64_t count) {
  return Range{0, batch.size()}.part(index, count);
}

}  // namespace ebb
