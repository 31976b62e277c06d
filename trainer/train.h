#pragma once

#include "parallel/placement.h"
#include "trainer/config/job.h"

namespace ebb {

struct Site;

/// Runs a job as one of its ranks. Rank 0 alone writes to the output folder.
void train(const Job& job, const Site& site);

/// The same, after opening the device and meeting the other ranks.
void train(const Job& job, const Placement& placement = {});

}  // namespace ebb
