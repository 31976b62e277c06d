#pragma once

#include <algorithm>

#include "core/arithmetic.h"

namespace ebb::detail {

/// How much of the memory that a backward pass has freed may be filled with prefetched moments.
/// The rest allows for the gaps between them, so that the pass still finds room for its own
/// tensors.
inline int64_t prefetch_room(int64_t freed_bytes) {
  return std::max<int64_t>(freed_bytes / 4 * 3 - mebibytes(256), 0);
}

}  // namespace ebb::detail
