#pragma once

#include <string>
#include <vector>

#include "core/json.h"
#include "trainer/watch/run_search.h"

namespace ebb::detail {

enum class RunStatus { kRunning, kUnfinished, kFinished, kDiverged };

RunStatus read_run_status(const fs::path& run);

/// Text that changes whenever one of the run's files that a report shows does.
std::string run_stamp(const fs::path& run);

/// What the page shows of one of `runs`: {name, status, settings, metrics, samples,
/// validation_samples, best, forks}.
///
/// `forks` starts with the run's own. Each has the `step` and the `changes`, the `parent`'s name
/// and `recorded` path, and if it was found its `folder` and its `metrics` up to that step.
Json read_run_data(const FoundRun& run, RunStatus status, const std::vector<FoundRun>& runs);

}  // namespace ebb::detail
