#pragma once

#include "rollout/engine.h"
#include "trainer/experience.h"
#include "trainer/roles.h"

namespace ebb {

/// Draws each step's samples from the policy, with the prompts divided among the ranks.
class Rollouts {
 public:
  /// The role under which the phase runner knows the KV cache.
  static constexpr const char* kRole = "rollout";

  Rollouts(const LanguageModel& policy, JobInputs& inputs, const Stage& stage);

  /// The size of one rank's KV cache: unless the job sets it, what its part of a step may need.
  static int64_t cache_pages(const Job& job, const JobInputs& inputs, int ranks);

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
