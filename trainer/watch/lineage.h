#pragma once

#include <optional>
#include <vector>

#include "core/json.h"
#include "trainer/watch/run_search.h"

namespace ebb::detail {

/// A run's `parent.json`: the run started from another's checkpoint.
struct Fork {
  int64_t step = 0;
  Json changes;  ///< {KEY: {from, to}}.
  fs::path checkpoint;
  fs::path recorded_parent;        ///< Empty if the checkpoint lay in no run.
  std::optional<fs::path> parent;  ///< Where that run is now, unless it is gone.
};

/// The run's fork, then its parent's, and so on. A parent that has moved is looked for beside its
/// child, and among `known`.
std::vector<Fork> read_lineage(const fs::path& run, const std::vector<FoundRun>& known);

}  // namespace ebb::detail
