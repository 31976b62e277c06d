// This header has moved to rewards/text_reward_options.h.
#pragma once

#include "core/files.h"
#include "rewards/text_reward_options.h"
