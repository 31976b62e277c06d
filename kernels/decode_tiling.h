#pragma once

#include <compare>
#include <vector>

#include "kernels/cuda/matmul.h"

namespace ebb::detail {

struct DecodeShape {
  int64_t rows;
  int64_t outputs;
  int64_t blocks;  ///< Of inputs.
  bool gated;      ///< SwiGLU follows the matmul.
  /// Whether several thread blocks may divide the inputs (split-K), which reorders the sums.
  bool splits = true;

  auto operator<=>(const DecodeShape&) const = default;
};

/// The tilings with which `decode_matmul` can compute a shape.
std::vector<cuda::detail::DecodeTiling> decode_tilings(DecodeShape shape);

/// The one that is expected to be fastest. It follows from the shape alone, and not from timings,
/// so that two runs add their sums in the same order.
cuda::detail::DecodeTiling choose_decode_tiling(DecodeShape shape, int multiprocessors);

}  // namespace ebb::detail
