#pragma once

#include "roles/stage.h"

namespace ebb::detail {

/// DAPO's dynamic sampling. This stage follows the rollout and the rewards, and restarts the step
/// until it has `wanted` groups whose scores differ, or has made `max_rounds` rounds.
Stage group_filter_stage(int64_t wanted, int64_t max_rounds, int64_t step);

}  // namespace ebb::detail
