// What this header declared is now in trainer/assembly/algorithm_loop.h.
#pragma once

#include "trainer/assembly/algorithm_loop.h"
#include "trainer/loop.h"
#include "trainer/rewards/reward_set.h"
#include "trainer/rl/rollouts.h"

namespace ebb {

class [[deprecated("use AlgorithmLoop")]] RlLoop : public AlgorithmLoop {
 public:
  explicit RlLoop(const RunContext& context) : AlgorithmLoop(context) {}
};

}  // namespace ebb
