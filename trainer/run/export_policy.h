#pragma once

#include "trainer/assembly/loop.h"
#include "trainer/assembly/running_job.h"

namespace ebb::detail {

/// Writes the run's folders `policy` and `adapter`, as they stand after `step`. Every rank takes
/// part, because the weights may be spread over them all.
void export_policy(Loop& loop, const RunningJob& running, int64_t step);

}  // namespace ebb::detail
