#pragma once

#include <functional>

#include "core/arithmetic.h"

namespace ebb::detail {

/// An activation's reference works on fp32 copies. It takes a few rows at a time, so that it needs
/// about as little memory as the fused kernel, which is what a plan counts on.
inline void for_row_chunks(int64_t rows, const std::function<void(Range)>& work) {
  const int64_t chunks = std::min<int64_t>(divide_up(rows, 16), 16);
  for (int64_t i = 0; i < chunks; ++i) work(Range{0, rows}.part(i, chunks));
}

}  // namespace ebb::detail
