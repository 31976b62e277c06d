#pragma once

#include "trainer/config/job.h"

namespace ebb {

/// Refuses a job that would not have computed what `earlier` has, naming the key. Settings of
/// memory, layout, watching and the number of steps may differ, and so may the paths of inputs
/// whose contents are the same.
void require_same_job(const Job& job, const Job& earlier);

namespace detail {

/// `{"from", "to"}` by the key of each setting that differs, but for those that place the run.
Json changed_settings(const Job& job, const Job& earlier);

}  // namespace detail
}  // namespace ebb
