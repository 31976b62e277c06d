// What this header declared is now in trainer/assembly/algorithm_loop.h.
#pragma once

#include "trainer/assembly/algorithm_loop.h"
#include "trainer/loop.h"

namespace ebb {

[[deprecated("use AlgorithmLoop")]] inline std::unique_ptr<Loop> make_offline_loop(
    const RunContext& context) {
  return std::make_unique<AlgorithmLoop>(context);
}

}  // namespace ebb
