// One pass unscales and clips the gradient, updates both moments and the main weight, and writes
// the 16-bit weight. Slices start at any element, so loads are single elements, several in flight.
#include "kernels/cuda/common.cuh"

namespace ebb::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

template <typename Weight, typename Grad>
__global__ void adamw_kernel(AdamWArgs args) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kPerThread + threadIdx.x;
  float grad[kPerThread], main[kPerThread], exp_avg[kPerThread], exp_avg_sq[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int64_t at = min(first + i * kThreads, args.count - 1);
    grad[i] = static_cast<float>(static_cast<const Grad*>(args.grad)[at]) * args.grad_scale;
    main[i] = args.main[at];
    exp_avg[i] = args.exp_avg[at];
    exp_avg_sq[i] = args.exp_avg_sq[at];
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int64_t at = first + i * kThreads;
    if (at >= args.count) return;
    const float mean = exp_avg[i] + args.mean_rate * (grad[i] - exp_avg[i]);
    const float square = exp_avg_sq[i] + args.square_rate * (grad[i] * grad[i] - exp_avg_sq[i]);
    const float updated =
        main[i] * args.decay -
        args.step_size * mean / (sqrtf(square) * args.inverse_sqrt_correction + args.eps);
    args.exp_avg[at] = mean;
    args.exp_avg_sq[at] = square;
    args.main[at] = updated;
    if (args.weight != nullptr) {
      static_cast<Weight*>(args.weight)[at] = static_cast<Weight>(updated);
    }
  }
}

}  // namespace

void adamw(Launch launch, const AdamWArgs& args) {
  with_element(launch, "adamw", [&](auto weight) {
    using Weight = decltype(weight);
    const auto kernel =
        args.grad_is_fp32 ? adamw_kernel<Weight, float> : adamw_kernel<Weight, Weight>;
    kernel<<<divide_up(args.count, kThreads * kPerThread), kThreads, 0, stream_of(launch)>>>(args);
  });
}

}  // namespace ebb::cuda
