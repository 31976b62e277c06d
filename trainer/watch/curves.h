#pragma once

#include "core/json.h"

namespace ebb {

constexpr int64_t kMostCurvePoints = 500;

/// Reads a metrics.jsonl of any length into {steps, last_step, curves: {NAME: curve}}, without the
/// steps after `up_to`. The validation before training, at step 0, does not count in `steps`.
///
/// A curve has the `first`, `last` and `total` of its values, their `count`, the `lowest` and
/// the `highest` as [step, value], and `points`. A point is [step, value], or on a long curve [last
/// step, mean, first step, least, most, nulls] of several values. What is not finite is null, and
/// counts only in `count` and `nulls`.
Json read_curves(const fs::path& metrics_file, int64_t up_to = INT64_MAX);

}  // namespace ebb
