#pragma once

#include "core/json.h"
#include "parallel/group.h"

/// Blocking collectives for values on the host whose size differs from rank to rank.
namespace ebb::detail {

/// Every rank's value, by rank. Numbers and binary values keep their bits.
std::vector<Json> all_gather_json(const Group& group, Json own);

}  // namespace ebb::detail
