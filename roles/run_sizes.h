#pragma once

#include <cstdint>

#include "model/recompute.h"

namespace ebb {

/// The sizes that a job runs with: its own where it gives them, and otherwise the planner's.
struct RunSizes {
  int64_t microbatch_tokens = 0;
  int64_t scoring_tokens = 0;  ///< Of a pass without gradients.
  Recompute recompute = Recompute::kNone;
  int64_t cache_pages = 0;
  int64_t window_piece_elements = 0;
  int64_t decode_rows = 0;  ///< The most that a rank decodes at once. 0 is `rollout.max_rows`.
  /// How many microbatches pass through the layers together, in training and in scoring. With 0,
  /// each makes an ordinary pass of its own.
  int64_t wave_microbatches = 0;
  int64_t scoring_wave_microbatches = 0;
};

}  // namespace ebb
