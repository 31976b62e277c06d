#pragma once

#include "trainer/config/job.h"

/// The checkpoint that is best by `checkpoint.best_metric`. The run's `best.json` names it, its
/// link `best` leads to it, and it is never pruned.
namespace ebb::detail {

/// The metric in a step's line, with the sign that makes more better. Unset if the line lacks it.
std::optional<double> merit_of(const Json& metrics, const CheckpointJob& settings);

/// Marks the best of the checkpoints that the run has, by its `metrics.jsonl`, and returns its
/// merit. Of equals, the earliest is the best. If none has the metric, an earlier mark stays.
std::optional<double> mark_best_checkpoint(const fs::path& run, const CheckpointJob& settings);

/// The step that was marked, or 0.
int64_t best_step(const fs::path& run);

}  // namespace ebb::detail
