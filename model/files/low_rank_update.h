#pragma once

#include "model/files/block_scales.h"

namespace ebb::detail {

/// What an adapter adds to a matrix that has its outputs as rows: `scale` times `up` times `down`.
struct LowRankUpdate {
  /// Writes a tile of `base` plus the update to `target`. The sum is in fp32, and is rounded once.
  void merge(const Tensor& base, const std::optional<BlockScales>& fp8, const Tile& tile,
             const Tensor& target) const;

  Tensor down;  ///< [rank, inputs]
  Tensor up;    ///< [outputs, rank]
  double scale = 0;
};

}  // namespace ebb::detail
