// A head is too short for a block, so a warp holds one in its registers. Backward keeps the
// weights' gradients there too, over all the heads that the warp visits.
#include "kernels/cuda/start.cuh"

namespace ebb::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kMaxHeadSize = 256;
constexpr int kPerLane = kMaxHeadSize / kWarp;

/// One lane's share of a head, in pairs of neighbouring columns.
struct Columns {
  float at[kPerLane] = {};

  __device__ static int column(int i) {
    return i / 2 * 2 * kWarp + threadIdx.x % kWarp * 2 + i % 2;
  }

  template <typename T>
  __device__ static Columns load(const void* heads, int64_t head, int size) {
    Columns loaded;
#pragma unroll
    for (int i = 0; i < kPerLane; i += 2) {
      if (column(i) >= size) continue;
      const auto pair = static_cast<const Pack<T, 2>*>(heads)[(head * size + column(i)) / 2];
      loaded.at[i] = pair[0], loaded.at[i + 1] = pair[1];
    }
    return loaded;
  }

  template <typename T>
  __device__ void store(void* heads, int64_t head, int size) const {
#pragma unroll
    for (int i = 0; i < kPerLane; i += 2) {
      Pack<T, 2> pair;
      pair.set(0, at[i]), pair.set(1, at[i + 1]);
      if (column(i) < size) static_cast<Pack<T, 2>*>(heads)[(head * size + column(i)) / 2] = pair;
    }
  }

  /// Scales to a root mean square of 1, and returns the factor.
  __device__ float standardize(const HeadNormArgs& args) {
    float squares = 0;
    for (const float x : at) squares += x * x;
    const float factor = rsqrtf(warp_reduce(squares, Sum{}) / args.head_size + args.eps);
    for (float& x : at) x *= factor;
    return factor;
  }
};

__device__ int heads_per_token(const HeadNormArgs& args) { return args.heads + 2 * args.kv_heads; }

template <typename T>
__device__ Columns weight_of(const HeadNormArgs& args, int head) {
  Columns weight =
      Columns::load<T>(head < args.heads ? args.query_weight : args.key_weight, 0, args.head_size);
  for (float& each : weight.at) each += args.weight_offset;
  return weight;
}

template <typename T>
__global__ void normalize_kernel(HeadNormArgs args, void* out) {
  wait_for_inputs();
  for (int head = threadIdx.x / kWarp; head < heads_per_token(args); head += kWarps) {
    const int64_t index = blockIdx.x * int64_t{heads_per_token(args)} + head;
    Columns x = Columns::load<T>(args.qkv, index, args.head_size);
    if (head < args.heads + args.kv_heads) {
      const Columns weight = weight_of<T>(args, head);
      x.standardize(args);
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) x.at[i] *= weight.at[i];
    }
    x.store<T>(out, index, args.head_size);
  }
}

template <typename T>
__global__ void normalize_backward_kernel(HeadNormArgs args, const void* grad_out, void* grad_qkv,
                                          float* partials) {
  Columns of_queries;
  Columns of_keys;
  for (int64_t token = blockIdx.x; token < args.tokens; token += gridDim.x) {
    for (int head = threadIdx.x / kWarp; head < heads_per_token(args); head += kWarps) {
      const int64_t index = token * heads_per_token(args) + head;
      Columns grad = Columns::load<T>(grad_out, index, args.head_size);
      if (head < args.heads + args.kv_heads) {
        Columns x = Columns::load<T>(args.qkv, index, args.head_size);
        const Columns weight = weight_of<T>(args, head);
        const float factor = x.standardize(args);
        float along = 0;
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) {
          const float product = grad.at[i] * x.at[i];
          of_queries.at[i] += head < args.heads ? product : 0;
          of_keys.at[i] += head < args.heads ? 0 : product;
          along += product * weight.at[i];
        }
        along = warp_reduce(along, Sum{}) / args.head_size;
#pragma unroll
        for (int i = 0; i < kPerLane; ++i) {
          grad.at[i] = (grad.at[i] * weight.at[i] - x.at[i] * along) * factor;
        }
      }
      grad.store<T>(grad_qkv, index, args.head_size);
    }
  }

  __shared__ __align__(8) float of_warp[kWarps][2 * kMaxHeadSize];
  of_queries.store<float>(of_warp[threadIdx.x / kWarp], 0, args.head_size);
  of_keys.store<float>(of_warp[threadIdx.x / kWarp], 1, args.head_size);
  __syncthreads();
  for (int at = threadIdx.x; at < 2 * args.head_size; at += blockDim.x) {
    float total = 0;
    for (const auto& sums : of_warp) total += sums[at];
    partials[blockIdx.x * 2 * args.head_size + at] = total;
  }
}

void require_head_size(int size) {
  require(size % 2 == 0 && size <= kMaxHeadSize,
          "normalize_heads: expected an even head size up to ", kMaxHeadSize, ", got ", size);
}

}  // namespace

void normalize_heads(Launch launch, const HeadNormArgs& args, void* out) {
  require_head_size(args.head_size);
  with_element(launch, "normalize_heads", [&](auto element) {
    start_early(normalize_kernel<decltype(element)>, args.tokens, kWarps * kWarp, launch, args,
                out);
  });
}

void normalize_heads_backward(Launch launch, const HeadNormArgs& args, const void* grad,
                              void* grad_qkv, float* partials, int blocks) {
  require_head_size(args.head_size);
  with_element(launch, "normalize_heads_backward", [&](auto element) {
    normalize_backward_kernel<decltype(element)>
        <<<blocks, kWarps * kWarp, 0, stream_of(launch)>>>(args, grad, grad_qkv, partials);
  });
}

}  // namespace ebb::cuda
