#pragma once

#include <string>
#include <vector>

#include "core/files.h"

namespace ebb {

/// One self-contained HTML page about these runs, finished or not. Each path is a run's output
/// folder, or a folder that holds runs.
std::string report_page(const std::vector<fs::path>& runs);

}  // namespace ebb
