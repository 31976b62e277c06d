// This header has moved to rewards/text_reward_kinds.h.
#pragma once

#include "rewards/text_reward_kinds.h"
#include "trainer/rewards/text_reward.h"
