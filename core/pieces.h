#pragma once

#include <algorithm>
#include <functional>

#include "core/arithmetic.h"

namespace ebb::detail {

/// The memory plan's margin covers a temporary of this size, so no part has to report one.
constexpr int64_t kMostPieceBytes = mebibytes(32);

/// Cuts `count` items into consecutive ranges of at most kMostPieceBytes, or of one larger item.
inline void for_pieces(int64_t count, int64_t item_bytes, const std::function<void(Range)>& work) {
  const int64_t step = std::max<int64_t>(kMostPieceBytes / std::max<int64_t>(item_bytes, 1), 1);
  for (int64_t first = 0; first < count; first += step)
    work({first, std::min(first + step, count)});
}

}  // namespace ebb::detail
