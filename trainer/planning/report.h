#pragma once

#include "core/json.h"
#include "trainer/planning/job_plan.h"

namespace ebb {

/// `fits`, `device_peak_bytes`, `host_bytes`, the chosen sizes, and the bytes of each of `phases`.
Json plan_as_json(const JobPlan& plan);

/// The same as tables for people.
std::string plan_as_text(const JobPlan& plan);

namespace detail {

/// "0.042 s", "4.5 s", "310 s".
std::string format_seconds(double seconds);

}  // namespace detail
}  // namespace ebb
