#pragma once

#include "trainer/assembly/loop.h"
#include "trainer/assembly/running_job.h"

/// All ranks call these together, between phases.
namespace ebb {

/// Writes the run as it stands after `step`, from wherever its state is, and moves none. Older
/// checkpoints beyond `checkpoint.keep` go once it is safe.
void save_checkpoint(Loop& loop, const RunningJob& running, int64_t step);

/// Puts a loop that has just been made into the state after `step`.
void restore_checkpoint(Loop& loop, const RunningJob& running, int64_t step);

namespace detail {

class ParentRun;

/// The same from another run's checkpoint, as far as its state holds with this job's settings.
void restore_from_parent(Loop& loop, const RunningJob& running, const ParentRun& parent);

/// The step of the run's newest checkpoint that a finite update has followed, or 0. It is never
/// pruned. Any one rank may call this.
int64_t last_proven_checkpoint(Loop& loop, const RunningJob& running);

}  // namespace detail
}  // namespace ebb
