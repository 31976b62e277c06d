#pragma once

#include "kernels/cuda/cached_pages.cuh"

/// The arithmetic of decode attention, a page at a time. Batch-invariant attention over packed
/// sequences runs the same code. So each rounding is spelled out, and no query affects another.
namespace ebb::cuda::detail {

constexpr float kNoScore = -1e30F;

/// The running maximum of the softmax may lag the true one by this much, which saves rescaling the
/// output at most pages. Two to this power must fit fp16.
constexpr float kPeakSlack = 8;

/// It turns the dot product of a query and a key into a score in base 2.
constexpr float score_scale(int head_size) {
  double root = 16;  // Newton's method, because std::sqrt is not constexpr.
  for (int i = 0; i < 8; ++i) root = (root + head_size / root) / 2;
  return static_cast<float>(M_LOG2E / root);
}

/// Reduces over the lanes that hold the same columns of a matmul's result.
template <typename Op>
__device__ float column_reduce(float value, Op op) {
#pragma unroll
  for (int distance = 4; distance < kWarp; distance *= 2) {
    value = op(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

/// One warp's online softmax for eight queries. They are the columns of both matmuls, so a lane
/// holds the sums of queries 2 * (lane % 4) and the next.
template <typename T, int kHeadSize>
struct OnlineSoftmax {
  static constexpr int kTiles = kHeadSize / 16;
  using Queries = uint2[kTiles];

  float peak[2] = {kNoScore, kNoScore};
  float mass[2] = {};
  float4 output[kTiles] = {};

  /// Adds a page to several softmaxes, which read it together. `sees(index, i, slot)` says whether
  /// this lane's query i of softmax `index` sees a slot. A query that sees none is left as it was.
  template <int kCount, typename Sees>
  __device__ static void add_page(OnlineSoftmax (&all)[kCount], const Queries (&queries)[kCount],
                                  SharedPage<T, kHeadSize> shared, Sees sees) {
    const unsigned lane = threadIdx.x % kWarp;
    const uint32_t first_keys = shared.key(lane % 16, lane / 16);
    const uint32_t first_values = shared.value(lane / 16 * 8 + lane % 8, lane / 8 % 2);
    float4 dots[kCount][2] = {};  // Two sums halve the chain of dependent instructions.
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      const uint4 keys = load_matrices<false>(shared.further(first_keys, 2 * i));
#pragma unroll
      for (int own = 0; own < kCount; ++own) multiply<T>(dots[own][i % 2], keys, queries[own][i]);
    }
    uint4 values[kTiles];
#pragma unroll
    for (int i = 0; i < kTiles; ++i) {
      values[i] = load_matrices<true>(shared.further(first_values, 2 * i));
    }
    constexpr float kScale = score_scale(kHeadSize);
    float4 scores[kCount];
    bool is_above_slack = false;
#pragma unroll
    for (int own = 0; own < kCount; ++own) {
      const auto score = [&](int i, int slot, float dot) {
        return sees(own, i, slot + lane / 4) ? __fmul_rn(dot, kScale) : -INFINITY;
      };
      const float4 &even = dots[own][0], &odd = dots[own][1];
      scores[own] = {score(0, 0, even.x + odd.x), score(1, 0, even.y + odd.y),
                     score(0, 8, even.z + odd.z), score(1, 8, even.w + odd.w)};
      is_above_slack |= fmaxf(highest(scores[own], 0) - all[own].peak[0],
                              highest(scores[own], 1) - all[own].peak[1]) > kPeakSlack;
    }
    if (__any_sync(kWholeWarp, is_above_slack)) {
#pragma unroll
      for (int own = 0; own < kCount; ++own) all[own].raise_peaks(scores[own]);
    }
#pragma unroll
    for (int own = 0; own < kCount; ++own) {
      const uint2 weights = all[own].weigh(scores[own]);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) multiply<T>(all[own].output[i], values[i], weights);
    }
  }

  /// This lane's four columns, of the 32 from 32 * `part` on, for the first or second of its
  /// queries.
  __device__ float4 columns(int query, int part) const {
    const float4 &low = output[2 * part], &high = output[2 * part + 1];
    return query == 0 ? float4{low.x, low.z, high.x, high.z} : float4{low.y, low.w, high.y, high.w};
  }

 private:
  __device__ static float highest(float4 scores, int query) {
    return query == 0 ? fmaxf(scores.x, scores.z) : fmaxf(scores.y, scores.w);
  }

  __device__ void raise_peaks(float4 scores) {
    float factor[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float of_page = column_reduce(highest(scores, i), Max{});
      const float higher = of_page - peak[i] > kPeakSlack ? of_page : peak[i];
      factor[i] = power_of_two(peak[i] - higher);
      peak[i] = higher;
      mass[i] = __fmul_rn(mass[i], factor[i]);
    }
#pragma unroll
    for (float4& sum : output) {
      sum = {sum.x * factor[0], sum.y * factor[1], sum.z * factor[0], sum.w * factor[1]};
    }
  }

  __device__ uint2 weigh(float4 scores) {
    const float4 shares{power_of_two(scores.x - peak[0]), power_of_two(scores.y - peak[1]),
                        power_of_two(scores.z - peak[0]), power_of_two(scores.w - peak[1])};
    mass[0] += shares.x + shares.z;
    mass[1] += shares.y + shares.w;
    return {transpose_matrix(pack_pair<T>(shares.x, shares.y)),
            transpose_matrix(pack_pair<T>(shares.z, shares.w))};
  }
};

/// The largest score and the softmax denominator of one query's splits, which are added in order.
struct MergedSplits {
  /// It merges a column of the new split's output into that of the splits before.
  struct Blend {
    __device__ float operator()(float before, float added) const {
      return fmaf(of_added, added, __fmul_rn(of_before, before));
    }

    float of_before, of_added;
  };

  __device__ Blend add(float split_peak, float split_mass) {
    const float higher = fmaxf(peak, split_peak);
    const Blend blend{power_of_two(peak - higher), power_of_two(split_peak - higher)};
    peak = higher;
    mass = blend(mass, split_mass);
    return blend;
  }

  /// Adds the head's sink, unless that is null, and returns the factor of the output.
  __device__ float finish(const float* sink) {
    if (sink != nullptr) mass += power_of_two(fmaf(*sink, static_cast<float>(M_LOG2E), -peak));
    return __fdividef(1, mass);
  }

  float peak = kNoScore;
  float mass = 0;
};

/// For fp32 and for other head sizes: a block attends for one query head, with a thread for each
/// column. `key_of(token)` is a key, whose value lies `value_offset` further on. It returns the
/// logarithm of the softmax denominator, in base 2.
template <typename T, typename KeyOf>
__device__ float attend_by_column(int head_size, const T* query, Span seen, KeyOf key_of,
                                  int64_t value_offset, const float* sink, T* out) {
  const bool has_column = threadIdx.x < head_size;
  const auto column = [&](const T* vector) {
    return has_column ? static_cast<float>(vector[threadIdx.x]) : 0;
  };
  const float scaled =
      column(query) * __fmul_rn(__frsqrt_rn(head_size), static_cast<float>(M_LOG2E));
  MergedSplits merged;
  float output = 0;
  for (int token = seen.first; token < seen.end; ++token) {
    const T* key = key_of(token);
    const float value = column(key + value_offset);
    output = merged.add(block_reduce(__fmul_rn(scaled, column(key)), Sum{}), 1)(output, value);
  }
  const float factor = merged.finish(sink);
  if (has_column) out[threadIdx.x] = static_cast<T>(output * factor);
  return merged.peak + __log2f(merged.mass);
}

}  // namespace ebb::cuda::detail
