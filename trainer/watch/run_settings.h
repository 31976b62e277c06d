#pragma once

#include "core/json.h"

namespace ebb::detail {

/// The settings in a run's saved job, as text under their dotted keys, without those that are null.
/// The keys are not checked, so that the runs of any release can be read.
Json read_run_settings(const fs::path& run);

/// Where the run was when it last trained. Its settings have the folder in which it is now.
fs::path recorded_output_dir(const fs::path& run);

}  // namespace ebb::detail
