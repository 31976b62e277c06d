// What this header declared is now in rewards/reward_scorer.h.
#pragma once

#include "rewards/reward_scorer.h"
#include "trainer/rewards/model_reward.h"
#include "trainer/rewards/text_reward.h"

namespace ebb {

/// A RewardScorer that owns its models, and enters its phases itself.
class [[deprecated("use RewardScorer")]] RewardSet {
 public:
  explicit RewardSet(const RunContext& context)
      : runner_(context.runner), scorer_(context.job.rewards, roles_) {
    const RunningJob running = context;
    const JobInputs& inputs = context.inputs;
    for (size_t i = 0; i < inputs.rewards.size(); ++i) {
      if (!inputs.rewards[i]) continue;
      roles_.add(context.job.rewards[i].key, HeadKind::kScalar, *inputs.rewards[i], nullptr,
                 detail::role_options(running));
    }
    scorer_.start(inputs.rewards, {inputs.policy, inputs.data.has_text_prompts()},
                  context.job.record, running.world(), context.stop);
    roles_.materialize(running.runtime);
  }

  void score(Samples& samples, const std::string& prefix, Metrics& metrics) {
    TrajectoryBatch batch = detail::batch_of(samples);
    batch.rewards.clear();
    for (const Stage& stage : scorer_.stages(prefix)) run_stage(stage, runner_, batch, metrics);
    for (size_t i = 0; i < samples.size(); ++i) {
      std::ranges::copy(batch.rewards[i], std::back_inserter(samples[i].rewards));
      samples[i].score = batch.scores[i];
    }
  }

 private:
  PhaseRunner& runner_;
  Roles roles_;
  RewardScorer scorer_;
};

}  // namespace ebb
