#pragma once

#include "rollout/engine.h"
#include "trainer/experience.h"
#include "trainer/roles.h"

namespace ebb {

/// Draws each step's samples from the policy, with the prompts divided among the ranks.
class Rollouts {
 public:
  Rollouts(const LanguageModel& policy, JobInputs& inputs, const Stage& stage);

  /// The samples of `step`, which counts from 1, and their `rollout_logprobs`.
  Experience draw(int64_t step);

  /// Every log-probability of a job has to follow this rule.
  SoftmaxRule softmax() const { return softmax_; }

 private:
  RolloutJob settings_;
  Group world_;
  RandomKey key_;
  PromptStream& prompts_;
  SoftmaxRule softmax_;
  KvCache cache_;
  RolloutEngine engine_;
};

}  // namespace ebb
