// One decode step of Gated DeltaNet in one kernel: the convolution, the gates, the delta rule and
// the gated norm. The cost is the state, which is read and written once. A block takes one key head
// of one row with all its value heads, so no other block touches its part of the history.
#include "kernels/cuda/delta_net/heads.cuh"
#include "kernels/cuda/start.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kWarps = 8;
constexpr int kWarpRows = kDeltaHeadSize / kWarps;  ///< Each row of a state is one value column.

/// Convolves one head of the new token, and appends its input to the history.
__device__ LanePack convolve(const DeltaLayer& layer, void* histories, int64_t slot, int row,
                             int head) {
  const auto in_history = [&](int tap) {
    return pack_index(slot * kHistory + tap, channels_of(layer), head);
  };
  Convolution convolution(layer, head);
#pragma unroll
  for (int tap = 0; tap < kHistory; ++tap) convolution.push({histories, in_history(tap)});
  convolution.push({layer.projected, pack_index(row, projected_width(layer), head)});
#pragma unroll
  for (int tap = 0; tap < kHistory; ++tap) {
    convolution.inputs[tap + 1].store(histories, in_history(tap));
  }
  return convolution.output().packed();
}

struct Gates {
  float decay;
  float beta;

  __device__ Gates(const DeltaLayer& layer, const DeltaStepArgs& args, int row, int head) {
    const auto at = [](const void* values, int64_t index) {
      return static_cast<float>(static_cast<const Bf16*>(values)[index]);
    };
    const int64_t last = (row + 1) * projected_width(layer) - layer.value_heads + head;
    const float step = at(layer.projected, last) + at(args.step_bias, head);
    decay = expf(-expf(at(args.log_decay_rate, head)) * (step > 20 ? step : log1pf(expf(step))));
    beta = sigmoid(at(layer.projected, last - layer.value_heads));
  }
};

__global__ void __launch_bounds__(kWarps* kWarp, 2)
    step_kernel(DeltaLayer layer, DeltaStepArgs args) {
  // The query, the key, and each value head, which its output then replaces.
  extern __shared__ __align__(16) LanePack heads[];
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int row = blockIdx.x / layer.key_heads;
  const int key_head = blockIdx.x % layer.key_heads;
  const int group = layer.value_heads / layer.key_heads;
  const auto in_out = [&](int member) {
    return pack_index(row, layer.value_heads * kDeltaHeadSize, key_head * group + member);
  };
  wait_for_inputs();
  const int64_t slot = args.slots[row];
  if (slot == 0) {
    for (int member = warp; member < group; member += kWarps) {
      LaneColumns().store(args.out, in_out(member));
    }
    return;
  }

  const auto state_of = [&](int member) {
    const int64_t head = slot * layer.value_heads + key_head * group + member;
    return reinterpret_cast<float4*>(args.states) +
           (head * kDeltaHeadSize + warp * kWarpRows) * kWarp + lane;
  };
  // A row of the state is loaded as soon as its registers are free, so loads are always in flight.
  float4 state[kWarpRows];
#pragma unroll
  for (int i = 0; i < kWarpRows; ++i) state[i] = __ldcs(state_of(0) + i * kWarp);
  for (int i = warp; i < 2 + group; i += kWarps) {
    const int head =
        i < 2 ? i * layer.key_heads + key_head : 2 * layer.key_heads + key_head * group + i - 2;
    heads[i * kWarp + lane] = convolve(layer, args.histories, slot, row, head);
  }
  __syncthreads();

  const LaneColumns query(heads[lane]);
  const LaneColumns key(heads[kWarp + lane]);
  for (int member = 0; member < group; ++member) {
    const Gates gates(layer, args, row, key_head * group + member);
    Bf16* values = reinterpret_cast<Bf16*>(heads + (2 + member) * kWarp) + warp * kWarpRows;
    float output = 0;  // Lane i keeps that of the warp's row i.
#pragma unroll
    for (int i = 0; i < kWarpRows; ++i) {
      const float old[] = {state[i].x, state[i].y, state[i].z, state[i].w};
      if (member + 1 < group) state[i] = __ldcs(state_of(member + 1) + i * kWarp);
      const auto decayed = LaneColumns::of([&](int column) { return old[column] * gates.decay; });
      const float update = gates.beta * (static_cast<float>(values[i]) - decayed.dot(key));
      const auto next =
          LaneColumns::of([&](int column) { return decayed[column] + update * key[column]; });
      __stcs(state_of(member) + i * kWarp, float4{next[0], next[1], next[2], next[3]});
      const float read = next.dot(query);
      if (lane == i) output = read;
    }
    __syncwarp();
    if (lane < kWarpRows) values[lane] = output;
  }
  __syncthreads();

  for (int member = warp; member < group; member += kWarps) {
    GatedNorm(layer, row, key_head * group + member,
              LaneColumns(heads[(2 + member) * kWarp + lane]))
        .output()
        .store(args.out, in_out(member));
  }
}

}  // namespace

void delta_step(void* stream, const DeltaLayer& layer, const DeltaStepArgs& args) {
  const size_t shared_bytes = (2 + layer.value_heads / layer.key_heads) * kWarp * sizeof(LanePack);
  start_early(step_kernel, args.rows * layer.key_heads, {kWarps * kWarp, shared_bytes},
              {Dtype::kBFloat16, stream}, layer, args);
  require_started("delta_step");
}

}  // namespace ebb::cuda::detail
