#pragma once

#include <algorithm>

#include "core/arithmetic.h"
#include "kernels/cuda/matmul.h"

/// The shared memory of a block of `decode_matmul`. The kernel and the choice of tilings share
/// this.
namespace ebb::cuda::detail {

struct DecodeSharedMemory {
  static constexpr int kRowBytes = 2 * kMatmulBlockDepth;
  static constexpr int kBarrierBytes = 1024;

  constexpr DecodeSharedMemory(DecodeTiling tiling, int64_t matmul_rows)
      : x_rows(static_cast<int>(std::min<int64_t>(tiling.rows, round_up(matmul_rows, 8)))),
        stage_bytes((x_rows + tiling.columns) * kRowBytes) {
    // The tensor cores read a tile's whole height, though only `x_rows` of it mean something.
    const int stages =
        (tiling.stages - 1) * stage_bytes + std::max(stage_bytes, tiling.rows * kRowBytes);
    // The sums that a block receives, or its staged result, later take the place of the stages.
    const int64_t sums =
        round_up(x_rows, 16) * round_up(tiling.columns, 8 * tiling.splits) * sizeof(float);
    bytes = kBarrierBytes + std::max(stages, static_cast<int>(sums));
  }

  int x_rows;
  int stage_bytes;
  int bytes = 0;
};

}  // namespace ebb::cuda::detail
