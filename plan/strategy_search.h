#pragma once

#include "plan/stage_placer.h"

namespace ebb::detail {

/// The fastest plans that fit, over all the strategies that the job's settings allow. If none fits,
/// the result is the one that comes nearest. `roles` are those of the first pipeline stage.
std::vector<StagePlan> search_strategies(StagePlacer& placer, const MemoryBudget& budget,
                                         Roles& roles, const std::vector<int64_t>& wave_tokens);

}  // namespace ebb::detail
