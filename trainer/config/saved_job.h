#pragma once

#include "trainer/config/job_tree.h"

/// The `job.yaml` that a run writes into its folder and into each of its checkpoints.
namespace ebb::detail {

/// The first line of a saved job. Release 0.1.0 wrote no such line, and did not escape `${`.
constexpr const char* kSavedJobHeader =
    "# The job with every setting resolved. $${ is a literal ${.\n";

bool is_saved_job(const fs::path& file);

/// Makes the tree of a saved job mean what it meant when it was written. If the run has moved
/// since, its `output_dir` and the inputs that moved with it get their new paths.
void restore_saved_job(JobNode& root, const fs::path& file);

}  // namespace ebb::detail
