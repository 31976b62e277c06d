#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "core/files.h"

namespace ebb::detail {

/// `ebb track`: sends a run that is no longer running to its trackers, and prints where each has
/// it. All of them are tried, and any that fails is an Error.
void track_run(const fs::path& folder, const std::vector<std::string>& overrides,
               std::ostream& out);

}  // namespace ebb::detail
