// This header has moved to rewards/line_program.h.
#pragma once

#include "rewards/line_program.h"
#include "trainer/rewards/child_process.h"
#include "trainer/rewards/text_reward_options.h"
