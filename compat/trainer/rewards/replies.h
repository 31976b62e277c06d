// This header has moved to rewards/replies.h.
#pragma once

#include "core/error.h"
#include "rewards/replies.h"
#include "trainer/rewards/text_reward.h"
