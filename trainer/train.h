#pragma once

#include "parallel/placement.h"
#include "trainer/config/job.h"

namespace ebb {

struct Site;

/// Runs a job as one of its ranks. Rank 0 alone writes to the output folder.
void train(const Job& job, const Site& site);

/// The same, after opening the device and meeting the other ranks.
void train(const Job& job, const Placement& placement = {});

/// Checks a job and prints its memory, without weights or a GPU. If it does not fit, an InputError
/// follows the plan.
void print_plan(const Job& job, int ranks, bool as_json, std::ostream& out);

}  // namespace ebb
