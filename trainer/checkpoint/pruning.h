#pragma once

#include <map>
#include <string>

#include "core/files.h"

namespace ebb::detail {

/// For each trained role, the optimizer updates that were applied and not skipped.
using UpdateCounts = std::map<std::string, int64_t>;

/// The newest checkpoint that a finite update has followed, in a run that has now applied
/// `applied` updates. It is 0 if there is none. Any newer checkpoint may hold diverged weights.
int64_t last_proven_checkpoint(const fs::path& run, const UpdateCounts& applied);

/// Deletes all but the newest `keep` checkpoints, the best and that of step `spared`.
void prune_checkpoints(const fs::path& run, int64_t keep, int64_t spared);

/// Adds `suffix` to the name of each checkpoint after `step`, so that nothing takes it for one.
void set_aside_checkpoints(const fs::path& run, int64_t step, const std::string& suffix);

}  // namespace ebb::detail
