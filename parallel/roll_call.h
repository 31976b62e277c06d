#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "parallel/deadline.h"
#include "parallel/placement.h"
#include "parallel/resources.h"

namespace c10d {
class Store;
}

namespace ebb::detail {

/// What the ranks know of each other once they have met.
struct Roster {
  std::string attempt;  ///< A random name for this start of the job, which all ranks share.
  std::vector<RankResources> ranks;
};

/// Returns once every rank has answered rank 0's call. While it waits, it keeps `deadline` informed
/// of who is missing. `timeout` is `parallel.timeout_seconds`.
///
/// torchrun's store outlives the ranks, so it may hold the keys of earlier attempts, and its agents
/// do not agree on how many attempts there were. Rank 0 therefore names each attempt, and a rank
/// accepts only a roster that holds the random id with which it answered.
Roster call_roll(c10d::Store& store, const Placement& placement, const RankResources& own,
                 std::chrono::seconds timeout, Deadline& deadline);

/// The fault to report when nothing more is heard from rank 0 through the store.
std::string rank_zero_fault(const Placement& placement);

}  // namespace ebb::detail
