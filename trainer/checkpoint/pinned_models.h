#pragma once

#include "parallel/group.h"
#include "trainer/config/job.h"

namespace ebb::detail {

/// The models that `JobInputs::open` will look for.
std::vector<ModelJob*> used_models(Job& job);

/// Returns `job` with the revisions of its hub models set so that every rank opens the same files.
/// A model gets the commit that the checkpoint's fingerprints `recorded`, which may be null. With
/// several ranks, rank 0 alone asks the hub and downloads, and then tells the others the commits.
/// All ranks call it.
Job pin_hub_models(Job job, const Json& recorded, const Group& world);

/// Returns `job` with its hub models at the commits that `source` recorded. That is a checkpoint,
/// or a run's folder, which stands for its newest checkpoint that can be read.
Job with_commits_of(const fs::path& source, Job job);

}  // namespace ebb::detail
