// One pass unscales and clips the gradient, updates both moments and the main weight, and writes
// the 16-bit weight. Slices start at any element, so loads are single elements, several in flight.
// Threads are shifted by the slice's phase, so that half a warp holds one block of 8-bit moments.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/compact_state.h"
#include "kernels/cuda/optimizer.h"

namespace ebb::cuda {
namespace {

using namespace detail;

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

struct Moments {
  float mean, square;
};

template <typename T>
__device__ T& element(float* array, int64_t at) {
  return reinterpret_cast<T*>(array)[at];
}

template <MomentForm kForm>
__device__ Moments load_moments(const CompactAdamWArgs& args, int64_t at) {
  if constexpr (kForm == MomentForm::kFloat32) {
    return {args.exp_avg[at], args.exp_avg_sq[at]};
  } else if constexpr (kForm == MomentForm::kBFloat16) {
    return {static_cast<float>(element<__nv_bfloat16>(args.exp_avg, at)),
            static_cast<float>(element<__nv_bfloat16>(args.exp_avg_sq, at))};
  } else {
    const MomentScale scale{args.scales[(at + args.phase) / kMomentBlock]};
    const float square = scale.square(element<uint8_t>(args.exp_avg_sq, at));
    return {scale.ratio(element<int8_t>(args.exp_avg, at)) * sqrtf(square), square};
  }
}

__device__ uint32_t largest_in_block(uint32_t value) {
#pragma unroll
  for (int distance = kMomentBlock / 2; distance > 0; distance /= 2) {
    value = max(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

/// The whole warp calls this. A thread outside the slice passes zeros.
__device__ void store_codes(const CompactAdamWArgs& args, int64_t at, bool inside, Moments moments,
                            RoundingNoise noise) {
  MomentScale scale =
      MomentScale::for_squares(largest_in_block(MomentScale::as_largest(moments.square)),
                               ~largest_in_block(~MomentScale::as_smallest(moments.square)));
  const uint8_t code = scale.square_code(moments.square, noise.square);
  const float ratio = code == 0 ? 0 : moments.mean / sqrtf(scale.square(code));
  scale = scale.with_largest_ratio(float_of(largest_in_block(bits_of(fabsf(ratio)))));
  if (!inside) return;
  element<uint8_t>(args.exp_avg_sq, at) = code;
  element<int8_t>(args.exp_avg, at) = scale.ratio_code(ratio, noise.mean);
  if (at == 0 || threadIdx.x % kMomentBlock == 0) {
    args.scales[(at + args.phase) / kMomentBlock] = scale.bits;
  }
}

/// Without `writes_weights` the weight has been updated already, and only that is read.
template <typename Weight>
__device__ float load_main(const CompactAdamWArgs& args, int64_t at) {
  if (!args.writes_weights && args.weight != nullptr) {
    return static_cast<float>(static_cast<const Weight*>(args.weight)[at]);
  }
  if (args.remainders == nullptr) return args.main[at];
  return SplitWeight{static_cast<const uint16_t*>(args.weight)[at], args.remainders[at]}.joined();
}

/// Returns the weight as it is stored.
template <typename Weight>
__device__ float store_main(const CompactAdamWArgs& args, int64_t at, float main) {
  if (args.remainders != nullptr) {
    const SplitWeight split = SplitWeight::of(main);
    static_cast<uint16_t*>(args.weight)[at] = split.weight;
    args.remainders[at] = split.remainder;
    return SplitWeight{split.weight, 0}.joined();
  }
  args.main[at] = main;
  if (args.weight == nullptr) return main;
  const auto weight = static_cast<Weight>(main);
  static_cast<Weight*>(args.weight)[at] = weight;
  return static_cast<float>(weight);
}

template <typename Weight, typename Grad, MomentForm kForm>
__global__ void adamw_kernel(CompactAdamWArgs args) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kPerThread + threadIdx.x - args.phase;
  float grad[kPerThread], main[kPerThread];
  Moments old[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int64_t at = max(int64_t{0}, min(first + i * kThreads, args.count - 1));
    grad[i] = static_cast<float>(static_cast<const Grad*>(args.grad)[at]) * args.grad_scale;
    main[i] = load_main<Weight>(args, at);
    old[i] = load_moments<kForm>(args, at);
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int64_t at = first + i * kThreads;
    const bool inside = at >= 0 && at < args.count;
    const float mean = old[i].mean + args.mean_rate * (grad[i] - old[i].mean);
    const float square = old[i].square + args.square_rate * (grad[i] * grad[i] - old[i].square);
    float weight = main[i];
    if (inside && args.writes_weights) {
      weight = store_main<Weight>(
          args, at,
          main[i] * args.decay -
              args.step_size * mean / (sqrtf(square) * args.inverse_sqrt_correction + args.eps));
    }
    if (!args.writes_moments) continue;
    const RoundingNoise noise = RoundingNoise::of(args.step, weight);
    if (kForm == MomentForm::kCodes) {
      store_codes(args, at, inside, inside ? Moments{mean, square} : Moments{}, noise);
    } else if (inside && kForm == MomentForm::kBFloat16) {
      element<uint16_t>(args.exp_avg, at) = round_to_bf16(mean, noise.mean);
      element<uint16_t>(args.exp_avg_sq, at) = round_to_bf16(square, noise.square);
    } else if (inside) {
      args.exp_avg[at] = mean;
      args.exp_avg_sq[at] = square;
    }
  }
}

template <typename Weight, typename Grad>
auto kernel_for(MomentForm form) {
  return form == MomentForm::kFloat32    ? adamw_kernel<Weight, Grad, MomentForm::kFloat32>
         : form == MomentForm::kBFloat16 ? adamw_kernel<Weight, Grad, MomentForm::kBFloat16>
                                         : adamw_kernel<Weight, Grad, MomentForm::kCodes>;
}

}  // namespace

void detail::compact_adamw(Launch launch, const CompactAdamWArgs& args) {
  with_element(launch, "adamw", [&](auto weight) {
    using Weight = decltype(weight);
    const auto kernel = args.grad_is_fp32 ? kernel_for<Weight, float>(args.form)
                                          : kernel_for<Weight, Weight>(args.form);
    const int64_t blocks = divide_up(args.phase + args.count, kThreads * kPerThread);
    kernel<<<blocks, kThreads, 0, stream_of(launch)>>>(args);
  });
}

void adamw(Launch launch, const AdamWArgs& args) { compact_adamw(launch, {args}); }

}  // namespace ebb::cuda
