// The residual sum and the norm in one kernel, a block to a row; later passes over the row hit the
// cache. Backward recomputes the row's statistics, and each block gathers the weight's gradient
// over its rows in shared memory, so there are no atomics and runs repeat bit for bit.
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/start.cuh"

namespace ebb::cuda {
namespace {

constexpr int kMaxThreads = 512;

struct Moments {
  float mean;
  float inverse_deviation;

  __device__ float standardize(float x) const { return (x - mean) * inverse_deviation; }
};

/// `row(index)` gives one of the row's packs.
template <typename P, typename Row>
__device__ Moments moments_of(NormShape shape, Row row) {
  const auto average = [&](auto term) {
    float total = 0;
    for (int index = threadIdx.x; index < shape.width / P::kSize; index += blockDim.x) {
      const P pack = row(index);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) total += term(pack[i]);
    }
    return block_reduce(total, Sum{}) / shape.width;
  };
  const float mean = shape.centered ? average([](float x) { return x; }) : 0;
  return {mean, rsqrtf(average([=](float x) { return (x - mean) * (x - mean); }) + shape.eps)};
}

/// Writes one pack of the sum, and returns it.
template <typename P>
__device__ P add_residual(const AddNormArgs& args, int64_t at) {
  const P x = static_cast<const P*>(args.x)[at];
  if (args.residual == nullptr) return x;
  const P residual = static_cast<const P*>(args.residual)[at];
  P remainder = args.remainder != nullptr ? static_cast<const P*>(args.remainder)[at] : P{};
  P sum;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const float exact = x[i] + remainder[i] + residual[i];
    sum.set(i, exact);
    remainder.set(i, exact - sum[i]);
  }
  static_cast<P*>(args.sum)[at] = sum;
  if (args.sum_remainder != nullptr) static_cast<P*>(args.sum_remainder)[at] = remainder;
  return sum;
}

/// Writes the block's normalised row in FP8. Each thread reads back the packs that it has written.
template <typename P>
__device__ void quantize_normed(const AddNormArgs& args, int packs, P own, uint32_t largest) {
  const float scale = detail::fp8_scale(block_reduce(largest, Max{}));
  if (threadIdx.x == 0) args.scales[blockIdx.x] = scale;
  for (int index = threadIdx.x; index < packs; index += blockDim.x) {
    const int64_t at = blockIdx.x * int64_t{packs} + index;
    reinterpret_cast<Pack<uint8_t, P::kSize>*>(args.codes)[at] = detail::encode(
        index == threadIdx.x ? own : static_cast<const P*>(args.normed)[at], 1 / scale);
  }
}

template <typename P, bool kQuantizes>
__global__ void add_norm_kernel(NormShape shape, AddNormArgs args) {
  const int packs = shape.width / P::kSize;
  if (threadIdx.x < packs) prefetch_line(static_cast<const P*>(args.weight) + threadIdx.x);
  wait_for_inputs();
  const int64_t start = blockIdx.x * int64_t{packs};
  const auto weight = [&](int index) { return static_cast<const P*>(args.weight)[index]; };
  // Most rows have one pack for each thread, which stays in its registers.
  const int own = min(static_cast<int>(threadIdx.x), packs - 1);
  const P own_weight = weight(own);
  const P own_sum = own == threadIdx.x ? add_residual<P>(args, start + own) : P{};
  for (int index = threadIdx.x + blockDim.x; index < packs; index += blockDim.x) {
    add_residual<P>(args, start + index);
  }
  const auto row = [&](int index) {
    return index == own ? own_sum : static_cast<const P*>(args.sum)[start + index];
  };

  const Moments moments = moments_of<P>(shape, row);
  P own_normed{};
  uint32_t largest = 0;
  for (int index = threadIdx.x; index < packs; index += blockDim.x) {
    P pack = row(index);
    const P scale = index == own ? own_weight : weight(index);
    const P shift = args.bias != nullptr ? static_cast<const P*>(args.bias)[index] : P{};
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      pack.set(i, fmaf(moments.standardize(pack[i]), scale[i] + shape.weight_offset, shift[i]));
    }
    static_cast<P*>(args.normed)[start + index] = pack;
    if (index == own) own_normed = pack;
    largest = max(largest, detail::largest_magnitude(pack));
  }
  if constexpr (kQuantizes) quantize_normed(args, packs, own_normed, largest);
}

template <typename P>
__global__ void add_norm_backward_kernel(NormShape shape, const P* __restrict__ grad_normed,
                                         const P* __restrict__ grad_sum, const P* __restrict__ sum,
                                         const P* __restrict__ weight, P* __restrict__ grad_input,
                                         float* __restrict__ partials) {
  // [weight or bias][element of the pack][pack]: a thread's own columns, free of bank conflicts.
  extern __shared__ float gathered[];
  const int packs = shape.width / P::kSize;
  const int gathered_size = (shape.centered ? 2 : 1) * shape.width;
  for (int at = threadIdx.x; at < gathered_size; at += blockDim.x) gathered[at] = 0;
  __syncthreads();

  for (int64_t start = blockIdx.x * int64_t{packs}; start < shape.rows * packs;
       start += gridDim.x * int64_t{packs}) {
    // A thread's first pack of each input is loaded at once, so that the three loads overlap.
    const int own = min(static_cast<int>(threadIdx.x), packs - 1);
    const auto row_of = [&](const P* rows) {
      const auto load = [=](int index) { return rows != nullptr ? rows[start + index] : P{}; };
      return [=, first = load(own)](int index) { return index == own ? first : load(index); };
    };
    const auto xs = row_of(sum), grads = row_of(grad_normed), grad_sums = row_of(grad_sum);
    const Moments moments = moments_of<P>(shape, xs);
    float mean_grad = 0;
    float mean_product = 0;
    for (int index = threadIdx.x; index < packs; index += blockDim.x) {
      const P x = xs(index), grad = grads(index), scale = weight[index];
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        const float product = grad[i] * moments.standardize(x[i]);
        mean_grad += grad[i] * (scale[i] + shape.weight_offset);
        mean_product += product * (scale[i] + shape.weight_offset);
        gathered[i * packs + index] += product;
        if (shape.centered) gathered[shape.width + i * packs + index] += grad[i];
      }
    }
    mean_grad = shape.centered ? block_reduce(mean_grad, Sum{}) / shape.width : 0;
    mean_product = block_reduce(mean_product, Sum{}) / shape.width;
    for (int index = threadIdx.x; index < packs; index += blockDim.x) {
      const P x = xs(index), grad = grads(index), scale = weight[index];
      P result = grad_sums(index);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        const float through_norm = grad[i] * (scale[i] + shape.weight_offset) - mean_grad -
                                   moments.standardize(x[i]) * mean_product;
        result.set(i, result[i] + through_norm * moments.inverse_deviation);
      }
      grad_input[start + index] = result;
    }
  }

  __syncthreads();
  for (int at = threadIdx.x; at < gathered_size; at += blockDim.x) {
    const int column = at % shape.width;
    partials[blockIdx.x * int64_t{gathered_size} + at] =
        gathered[at - column + column % P::kSize * packs + column / P::kSize];
  }
}

}  // namespace

void add_norm(Launch launch, NormShape shape, const AddNormArgs& args) {
  with_pack(launch, "add_norm", shape.width,
            {args.x, args.residual, args.remainder, args.weight, args.bias}, [&](auto pack) {
              using P = decltype(pack);
              start_early(
                  args.codes != nullptr ? add_norm_kernel<P, true> : add_norm_kernel<P, false>,
                  shape.rows, threads_for(shape.width / P::kSize, kMaxThreads), launch, shape,
                  args);
            });
}

void add_norm_backward(Launch launch, NormShape shape, const void* grad_normed,
                       const void* grad_sum, const void* sum, const void* weight, void* grad_input,
                       float* partials, int blocks) {
  with_pack(launch, "add_norm_backward", shape.width, {grad_normed, grad_sum, sum, weight},
            [&](auto pack) {
              using P = decltype(pack);
              const int threads = threads_for(shape.width / P::kSize, kMaxThreads);
              const int shared_bytes = (shape.centered ? 2 : 1) * shape.width * sizeof(float);
              cudaFuncSetAttribute(add_norm_backward_kernel<P>,
                                   cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
              add_norm_backward_kernel<<<blocks, threads, shared_bytes, stream_of(launch)>>>(
                  shape, static_cast<const P*>(grad_normed), static_cast<const P*>(grad_sum),
                  static_cast<const P*>(sum), static_cast<const P*>(weight),
                  static_cast<P*>(grad_input), partials);
            });
}

}  // namespace ebb::cuda
