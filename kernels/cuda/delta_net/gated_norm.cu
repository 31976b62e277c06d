// The norm and the gate of Gated DeltaNet's output, a block to a token and a warp to a head.
// Backward keeps the weight's gradient in registers, over all the heads that a warp visits.
#include "kernels/cuda/delta_net/heads.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kWarps = 8;

__global__ void __launch_bounds__(kWarps* kWarp)
    norm_kernel(DeltaLayer layer, const void* __restrict__ heads, void* __restrict__ out) {
#pragma unroll 4
  for (int head = threadIdx.x / kWarp; head < layer.value_heads; head += kWarps) {
    const int64_t index = pack_index(blockIdx.x, layer.value_heads * kDeltaHeadSize, head);
    GatedNorm(layer, blockIdx.x, head, LaneColumns(heads, index)).output().store(out, index);
  }
}

__global__ void __launch_bounds__(kWarps* kWarp)
    norm_backward_kernel(DeltaLayer layer, int64_t tokens, const void* heads, const void* grad_out,
                         void* grad_heads, DeltaGrads grads) {
  LaneColumns of_weight;
  for (int64_t token = blockIdx.x; token < tokens; token += gridDim.x) {
    for (int head = threadIdx.x / kWarp; head < layer.value_heads; head += kWarps) {
      const int64_t index = pack_index(token, layer.value_heads * kDeltaHeadSize, head);
      const LaneColumns grad(grad_out, index);
      const GatedNorm norm(layer, token, head, LaneColumns(heads, index));
      LaneColumns::of([&](int i) {
        return grad[i] * norm.standard[i] * norm.weight[i] * silu_slope(norm.gate[i]);
      }).store(grads.projected, norm.gate_index);
      const auto of_standard = LaneColumns::of([&](int i) {
        const float gated = grad[i] * silu(norm.gate[i]);
        of_weight.at[i] += gated * norm.standard[i];
        return gated * norm.weight[i];
      });
      const float along = of_standard.dot(norm.standard) / kDeltaHeadSize;
      LaneColumns::of([&](int i) {
        return (of_standard[i] - norm.standard[i] * along) * norm.inverse_rms;
      }).store(grad_heads, index);
    }
  }

  __shared__ float of_warp[kWarps][kDeltaHeadSize];
#pragma unroll
  for (int i = 0; i < kLaneColumns; ++i) {
    of_warp[threadIdx.x / kWarp][threadIdx.x % kWarp * kLaneColumns + i] = of_weight[i];
  }
  __syncthreads();
  if (threadIdx.x >= kDeltaHeadSize) return;
  float total = 0;
  for (const auto& sums : of_warp) total += sums[threadIdx.x];
  grads.norm[blockIdx.x * kDeltaHeadSize + threadIdx.x] = total;
}

}  // namespace

void delta_gated_norm(void* stream, const DeltaLayer& layer, int64_t tokens, const void* heads,
                      void* out) {
  norm_kernel<<<tokens, kWarps * kWarp, 0, static_cast<cudaStream_t>(stream)>>>(layer, heads, out);
  require_started("delta_gated_norm");
}

void delta_gated_norm_backward(void* stream, const DeltaLayer& layer, int64_t tokens,
                               const void* heads, const void* grad_out, void* grad_heads,
                               const DeltaGrads& grads) {
  norm_backward_kernel<<<grads.norm_blocks, kWarps * kWarp, 0, static_cast<cudaStream_t>(stream)>>>(
      layer, tokens, heads, grad_out, grad_heads, grads);
  require_started("delta_gated_norm_backward");
}

}  // namespace ebb::cuda::detail
