#pragma once

#include "kernels/cuda/delta_net.h"
#include "kernels/cuda/swiglu.cuh"

/// The element-wise parts of Gated DeltaNet. A warp holds one head, four columns in each lane.
namespace ebb::cuda::detail {

using Bf16 = __nv_bfloat16;

constexpr int kLaneColumns = kDeltaHeadSize / kWarp;
constexpr int kHistory = kDeltaConvolution - 1;

using LanePack = Pack<Bf16, kLaneColumns>;

/// The heads that the convolution covers: the queries, the keys and the values.
__host__ __device__ inline int convolved_heads(const DeltaLayer& layer) {
  return 2 * layer.key_heads + layer.value_heads;
}
__device__ inline int64_t channels_of(const DeltaLayer& layer) {
  return convolved_heads(layer) * kDeltaHeadSize;
}
__device__ inline int64_t projected_width(const DeltaLayer& layer) {
  return channels_of(layer) + layer.value_heads * (kDeltaHeadSize + 2);
}

/// The index of this lane's pack of a head, in rows of `width` elements.
__device__ inline int64_t pack_index(int64_t row, int64_t width, int head) {
  return row * (width / kLaneColumns) + head * kWarp + threadIdx.x % kWarp;
}

struct LaneColumns {
  float at[kLaneColumns] = {};

  __device__ LaneColumns() {}
  __device__ explicit LaneColumns(LanePack pack) {
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) at[i] = pack[i];
  }
  __device__ LaneColumns(const void* packs, int64_t index)
      : LaneColumns(static_cast<const LanePack*>(packs)[index]) {}

  template <typename Column>
  __device__ static LaneColumns of(Column column) {
    LaneColumns made;
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) made.at[i] = column(i);
    return made;
  }

  __device__ float operator[](int i) const { return at[i]; }
  __device__ LanePack packed() const { return LanePack::of(at); }
  __device__ void store(void* packs, int64_t index) const {
    static_cast<LanePack*>(packs)[index] = packed();
  }

  /// The dot product of two whole heads.
  __device__ float dot(const LaneColumns& other) const {
    float total = 0;
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) total += at[i] * other[i];
    return warp_reduce(total, Sum{});
  }
};

__device__ inline float silu(float x) { return x * sigmoid(x); }

__device__ inline float silu_slope(float x) {
  const float open = sigmoid(x);
  return open * (1 + x * (1 - open));
}

/// A head's causal convolution, with the inputs that it sees, oldest first.
struct Convolution {
  Pack<Bf16, kDeltaConvolution> taps[kLaneColumns];
  LaneColumns inputs[kDeltaConvolution];
  bool is_normalized;  ///< Queries and keys are scaled to the length `length`.
  float length;

  __device__ Convolution(const DeltaLayer& layer, int head)
      : is_normalized(head < 2 * layer.key_heads),
        length(head < layer.key_heads ? rsqrtf(kDeltaHeadSize) : 1) {
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      taps[i] = static_cast<const Pack<Bf16, kDeltaConvolution>*>(
          layer.convolution)[pack_index(0, 0, head) * kLaneColumns + i];
    }
  }

  __device__ void push(const LaneColumns& input) {
#pragma unroll
    for (int tap = 0; tap < kHistory; ++tap) inputs[tap] = inputs[tap + 1];
    inputs[kHistory] = input;
  }

  __device__ LaneColumns sum() const {
    return LaneColumns::of([&](int i) {
      float total = 0;
#pragma unroll
      for (int tap = 0; tap < kDeltaConvolution; ++tap) total += taps[i][tap] * inputs[tap][i];
      return total;
    });
  }

  __device__ static float inverse_length(const LaneColumns& head) {
    return rsqrtf(head.dot(head) + 1e-6F);
  }

  __device__ LaneColumns output() const {
    const LaneColumns sums = sum();
    const auto active = LaneColumns::of([&](int i) { return silu(sums[i]); });
    const float scale = is_normalized ? length * inverse_length(active) : 1;
    return LaneColumns::of([&](int i) { return active[i] * scale; });
  }

  /// The gradient of `sum`, from that of `output`.
  __device__ LaneColumns sum_grad(LaneColumns grad) const {
    const LaneColumns sums = sum();
    if (is_normalized) {
      const auto active = LaneColumns::of([&](int i) { return silu(sums[i]); });
      const float inverse = inverse_length(active);
      const float along = grad.dot(active) * inverse * inverse;
      grad =
          LaneColumns::of([&](int i) { return (grad[i] - active[i] * along) * length * inverse; });
    }
    return LaneColumns::of([&](int i) { return grad[i] * silu_slope(sums[i]); });
  }
};

/// The RMSNorm of one head of the output, which its gate multiplies.
struct GatedNorm {
  LaneColumns weight;
  LaneColumns gate;
  LaneColumns standard;
  float inverse_rms;
  int64_t gate_index;

  __device__ GatedNorm(const DeltaLayer& layer, int64_t token, int head, const LaneColumns& input)
      : weight(layer.norm, threadIdx.x % kWarp),
        gate_index(pack_index(token, projected_width(layer), convolved_heads(layer) + head)) {
    gate = LaneColumns(layer.projected, gate_index);
    inverse_rms = rsqrtf(input.dot(input) / kDeltaHeadSize + layer.eps);
    standard = LaneColumns::of([&](int i) { return input[i] * inverse_rms; });
  }

  __device__ LaneColumns output() const {
    return LaneColumns::of([&](int i) { return standard[i] * weight[i] * silu(gate[i]); });
  }
};

}  // namespace ebb::cuda::detail
