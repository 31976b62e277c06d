#pragma once

#include "parallel/placement.h"

namespace ebb::detail {

/// Sets NCCL's environment variables, keeping those that the user has set. Call it before the first
/// communicator is made. `job_shares_gpus` says that some GPU of the job has more than one rank.
void set_nccl_variables(const Placement& placement, bool job_shares_gpus);

}  // namespace ebb::detail
