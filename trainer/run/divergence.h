#pragma once

#include "trainer/assembly/loop.h"
#include "trainer/assembly/running_job.h"

/// Telling whether a run has diverged. All ranks call these together, between steps.
namespace ebb::detail {

/// Throws Stopped if a role has skipped `limit` or more updates in a row. Overflows that a lower
/// fp16 loss scale may cure are not counted.
void require_few_skipped_updates(Loop& loop, int64_t limit);

/// Whether every trained role applied its last update, or else still has finite outputs.
bool weights_are_sound(Loop& loop, const RunningJob& running);

/// Throws Stopped unless the weights of a run that has made its last step are fit to export. No
/// further step would show that its last update has ruined them.
void require_sound_result(Loop& loop, const RunningJob& running);

/// How to go on from the checkpoint of step `proven`, or from the start if that is 0.
std::string advice_after_divergence(const RunningJob& running, int64_t proven);

}  // namespace ebb::detail
