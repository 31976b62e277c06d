// This header has moved to rewards/text_reward.h.
#pragma once

#include "core/json.h"
#include "rewards/text_reward.h"
#include "trainer/rewards/text_reward_options.h"
