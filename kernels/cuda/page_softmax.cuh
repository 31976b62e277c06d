#pragma once

#include "kernels/cuda/cached_pages.cuh"

/// The arithmetic of decode attention, a page at a time.
namespace ebb::cuda::detail {

constexpr float kNoScore = -1e30F;

/// The running maximum of the softmax may lag the true one by this much, which saves rescaling the
/// output at most pages. Two to this power must fit fp16.
constexpr float kPeakSlack = 8;

/// Reduces over the lanes that hold the same columns of a matmul's result.
template <typename Op>
__device__ float column_reduce(float value, Op op) {
#pragma unroll
  for (int distance = 4; distance < kWarp; distance *= 2) {
    value = op(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

/// One warp's online softmax for a tile of query heads. Heads are the columns of both matmuls, so a
/// lane holds the sums of heads 2 * (lane % 4) and the next.
template <typename T, int kHeadSize>
struct OnlineSoftmax {
  static constexpr int kTiles = kHeadSize / 16;

  float peak[2] = {kNoScore, kNoScore};
  float mass[2] = {};
  float4 output[kTiles] = {};

  __device__ void add_page(const uint2 (&query)[kTiles], SharedPage<T, kHeadSize> shared, int page,
                           Span span) {
    const unsigned lane = threadIdx.x % kWarp;
    float4 dots[2] = {};  // Two sums halve the chain of dependent instructions.
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      multiply<T>(dots[i % 2], load_matrices<false>(shared.key(lane % 16, 2 * i + lane / 16)),
                  query[i]);
    }
    uint4 values[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      values[i] = load_matrices<true>(shared.value(lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
    }
    const float scale = rsqrtf(kHeadSize) * static_cast<float>(M_LOG2E);
    const auto score = [&](int slot, float dot) {
      return span.has(page * kPageTokens + slot + lane / 4) ? dot * scale : kNoScore;
    };
    const float4 scores{score(0, dots[0].x + dots[1].x), score(0, dots[0].y + dots[1].y),
                        score(8, dots[0].z + dots[1].z), score(8, dots[0].w + dots[1].w)};
    raise_peaks({fmaxf(scores.x, scores.z), fmaxf(scores.y, scores.w)});

    const float4 shares{power_of_two(scores.x - peak[0]), power_of_two(scores.y - peak[1]),
                        power_of_two(scores.z - peak[0]), power_of_two(scores.w - peak[1])};
    mass[0] += shares.x + shares.z;
    mass[1] += shares.y + shares.w;
    const uint2 weights{transpose_matrix(pack_pair<T>(shares.x, shares.y)),
                        transpose_matrix(pack_pair<T>(shares.z, shares.w))};
#pragma unroll
    for (int i = 0; i < kTiles; ++i) multiply<T>(output[i], values[i], weights);
  }

  __device__ void raise_peaks(const float (&highest)[2]) {
    if (!__any_sync(kWholeWarp, fmaxf(highest[0] - peak[0], highest[1] - peak[1]) > kPeakSlack)) {
      return;
    }
    float factor[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float higher = fmaxf(peak[i], column_reduce(highest[i], Max{}));
      factor[i] = power_of_two(peak[i] - higher);
      peak[i] = higher;
      mass[i] *= factor[i];
    }
#pragma unroll
    for (float4& sum : output) {
      sum = {sum.x * factor[0], sum.y * factor[1], sum.z * factor[0], sum.w * factor[1]};
    }
  }

  /// This lane's four columns, of the 32 from 32 * `part` on, for the first or second of its heads.
  __device__ float4 columns(int head, int part) const {
    const float4 &low = output[2 * part], &high = output[2 * part + 1];
    return head == 0 ? float4{low.x, low.z, high.x, high.z} : float4{low.y, low.w, high.y, high.w};
  }
};

}  // namespace ebb::cuda::detail
