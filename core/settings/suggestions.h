#pragma once

#include <string>
#include <vector>

#include "core/settings/job_node.h"

namespace ebb::detail {

/// The dotted key of the section that holds `key`. It is empty at the top level.
std::string parent_of(const std::string& key);

/// What to tell a user whose job, `root`, has the unknown dotted `key`: the `known` keys that are
/// close to it or that a peer calls so, or else the keys of its section.
std::string suggestion_for(const std::string& key, const JobNode& root,
                           const std::vector<std::string>& known);

}  // namespace ebb::detail
