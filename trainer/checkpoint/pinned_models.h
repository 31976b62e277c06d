#pragma once

#include "parallel/group.h"
#include "trainer/config/job.h"

namespace ebb::detail {

/// Returns `job` with the revisions of its hub models set so that every rank opens the same files.
/// A model gets the commit that the checkpoint's fingerprints `recorded`, which may be null. With
/// several ranks, rank 0 alone asks the hub and downloads, and then tells the others the commits.
/// All ranks call it.
Job pin_hub_models(Job job, const Json& recorded, const Group& world);

}  // namespace ebb::detail
