#pragma once

#include "kernels/cuda/hopper/persistent_matmul.cuh"
#include "kernels/cuda/logit_row.cuh"

/// What scoring and sampling with the language head share.
namespace ebb::cuda::detail {

constexpr float kLn2 = static_cast<float>(M_LN2);

/// Gives no probability to a tile's columns from `end` on.
__device__ inline void hide_columns_from(int end, TileSums& sums) {
  if (end >= kTileColumns) return;
  const int left = end - sums.column_of(0);
#pragma unroll
  for (int i = 0; i < sums.kCount; ++i) sums[i] = sums.offset_of(i) < left ? sums[i] : kNoLogit;
}

/// The highest sum in one of the thread's two rows. A whole warp must call this.
__device__ inline float highest_in_row(const TileSums& sums, int half) {
  float highest = sums[2 * half];
#pragma unroll
  for (int i = 0; i < sums.kCount; ++i) {
    if (sums.half_of(i) == half) highest = fmaxf(highest, sums[i]);
  }
  return row_reduce(highest, Max{});
}

/// A whole warp computes one logit.
__device__ inline float logit_of(const Matrix& hidden, int64_t row, const Matrix& head,
                                 int64_t token) {
  using Eight = Pack<Bf16, 8>;
  const Eight* x = static_cast<const Eight*>(hidden.data) + row * hidden.stride / 8;
  const Eight* weight = static_cast<const Eight*>(head.data) + token * head.stride / 8;
  float sum = 0;
#pragma unroll 4
  for (int index = threadIdx.x % kWarp; index < hidden.columns / 8; index += kWarp) {
    const Eight left = x[index], right = weight[index];
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += left[i] * right[i];
  }
  return warp_reduce(sum, Sum{});
}

}  // namespace ebb::cuda::detail
