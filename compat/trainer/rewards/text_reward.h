// This header has moved to rewards/reward.h.
#pragma once

#include "core/json.h"
#include "rewards/reward.h"
#include "trainer/rewards/text_reward_options.h"

namespace ebb {

using TextReward [[deprecated("use Reward")]] = Reward;
using TextScores [[deprecated("use RewardScores")]] = RewardScores;

}  // namespace ebb
