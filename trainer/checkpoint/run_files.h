#pragma once

#include <optional>
#include <string>

#include "core/files.h"

/// What a run's folder holds, for the commands that take one.
namespace ebb::detail {

/// Holds the last step of a run that is done.
constexpr const char* kFinishedFile = ".finished";

/// Holds the step at which the folder `policy` or `adapter` was exported.
fs::path export_step_file(const fs::path& run, const std::string& name);

/// The number in one of those files, if the file exists.
std::optional<int64_t> read_step_file(const fs::path& file);

/// The run whose folder `checkpoints` holds this path. It is empty for any other path.
fs::path run_of_checkpoint(const fs::path& checkpoint);

/// A checkpoint itself, or the newest one of a run. Anything else is an InputError.
fs::path newest_checkpoint(const fs::path& source);

/// The run's `job.yaml`. If that is missing or empty, the copy in its newest checkpoint.
std::optional<fs::path> saved_job_file(const fs::path& run);

/// The step of the run's exported folder `policy` or `adapter`, unless the run has no such folder
/// or has a newer checkpoint.
std::optional<int64_t> current_export_step(const fs::path& run, const std::string& name);

/// A new folder for weights that are exported only for a while. The caller removes it.
fs::path make_temporary_folder();

}  // namespace ebb::detail
