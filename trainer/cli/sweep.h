#pragma once

#include "trainer/config/job.h"

namespace ebb::detail {

/// The job of `file` and `overrides`, or if it has a `sweep`, one job for each combination of its
/// values. Each of those has a folder of its own in the `output_dir`.
std::vector<Job> read_jobs(const fs::path& file, const std::vector<std::string>& overrides);

/// Runs the jobs of a sweep in turn, on `ranks` processes each, and writes their report into
/// `folder`. A job that fails does not stop the others. Returns the exit status.
int run_sweep(const std::vector<Job>& jobs, const fs::path& folder, int ranks);

}  // namespace ebb::detail
