#pragma once

#include <string>
#include <vector>

#include "core/settings/job_node.h"

namespace ebb {

/// Reads a job file over its includes, and applies overrides of the form `dotted.key=value`.
JobNode read_job_tree(const fs::path& file, const std::vector<std::string>& overrides);

}  // namespace ebb
