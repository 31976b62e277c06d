#pragma once

#include <ostream>
#include <vector>

#include "core/files.h"

namespace ebb::detail {

struct FollowOptions {
  double interval_seconds = 5;
  double wait_seconds = 120;  ///< For a folder's next run, once all of its runs have finished.
};

/// Keeps the page `output` current until all the runs in `places` have finished or diverged, or a
/// signal asks for a stop. It waits for places that hold no run yet. The page's path goes to `out`
/// once the page exists, and the last page does not reload itself.
void follow_runs(const std::vector<fs::path>& places, const fs::path& output,
                 const FollowOptions& options, std::ostream& out);

}  // namespace ebb::detail
