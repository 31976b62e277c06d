#pragma once

#include "kernels/cuda/common.cuh"

namespace ebb::cuda {

/// Below every real logit, yet safe to subtract from itself.
constexpr float kNoLogit = -1e30F;

/// One row of logits, shared among a block's threads.
template <typename P>
struct LogitRow {
  const P* packs;
  int vocab_size;

  __device__ LogitRow(const void* logits, LogitShape shape)
      : packs(static_cast<const P*>(logits) + blockIdx.x * int64_t{shape.width / P::kSize}),
        vocab_size(shape.vocab_size) {}

  __device__ float at(int64_t token) const { return packs[token / P::kSize][token % P::kSize]; }

  /// Calls `visit(first_token, logits)` for each of this thread's packs. Ids without a token read
  /// as kNoLogit.
  template <typename Visit>
  __device__ void for_each_pack(Visit visit) const {
    const int count = divide_up(vocab_size, P::kSize);
#pragma unroll 2
    for (int index = threadIdx.x; index < count; index += blockDim.x) {
      const P pack = packs[index];
      float logits[P::kSize];
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        logits[i] = index * P::kSize + i < vocab_size ? pack[i] : kNoLogit;
      }
      visit(index * P::kSize, logits);
    }
  }

  /// Calls `visit(token, logit)` for each of this thread's tokens.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    for_each_pack([&](int first, const float* logits) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) visit(first + i, logits[i]);
    });
  }
};

/// The gradient of one row's logits, from those of its target's log-probability and its entropy.
struct LogitGrad {
  int target;
  float entropy;
  float from_logprob, from_entropy;  ///< Both are divided by the temperature.

  __device__ float operator()(int token, float logp) const {
    return (token == target ? from_logprob : 0) -
           __expf(logp) * (from_logprob + from_entropy * (logp + entropy));
  }
};

struct Softmax {
  float peak;     ///< The largest logit.
  float log_sum;  ///< Of exp(logit * scale).
  float entropy;
};

/// The statistics of softmax(logits * scale) in one pass: sums are rescaled when the peak rises.
template <typename P>
__device__ Softmax softmax_of(const LogitRow<P>& row, float scale) {
  float peak = kNoLogit;
  float mass = 0;      // Sum of exp(z), where z = (logit - peak) * scale.
  float weighted = 0;  // Sum of z * exp(z).
  const auto raise_peak = [&](float higher) {
    const float shift = fmaxf((peak - higher) * scale, -200.0F);
    const float factor = __expf(shift);
    weighted = factor * (weighted + shift * mass);
    mass *= factor;
    peak = higher;
  };
  row.for_each_pack([&](int, const float* logits) {
    float highest = peak;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) highest = fmaxf(highest, logits[i]);
    if (highest > peak) raise_peak(highest);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float z = (logits[i] - peak) * scale;
      const float share = __expf(z);
      mass += share;
      weighted += share > 0 ? share * z : 0;
    }
  });
  raise_peak(block_reduce(peak, Max{}));
  mass = block_reduce(mass, Sum{});
  weighted = block_reduce(weighted, Sum{});
  return {peak, peak * scale + logf(mass), logf(mass) - weighted / mass};
}

}  // namespace ebb::cuda
