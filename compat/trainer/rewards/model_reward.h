// What this header declared is now in rewards/classifier_reward.h.
#pragma once

#include "rewards/classifier_reward.h"
#include "trainer/rewards/sample.h"
#include "trainer/roles/role.h"

namespace ebb {

/// A ClassifierReward with a role of its own.
class [[deprecated("use ClassifierReward")]] ModelReward {
 public:
  ModelReward(const RewardJob& settings, const RewardSource& source, const RunContext& context)
      : cast_(settings.key, source, context),
        reward_(settings, source, cast_.role,
                {context.inputs.policy, context.inputs.data.has_text_prompts()},
                context.job.record) {}

  Tensor score(const Samples& samples) { return reward_.score(detail::batch_of(samples)); }

 private:
  Cast<ScalarModel> cast_;
  ClassifierReward reward_;
};

}  // namespace ebb
