// Three 16-bit floats hold all the bits of one in fp32.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/exact_sum.h"

namespace ebb::cuda::detail {
namespace {

constexpr int kThreads = 256;

template <typename P>
__global__ void sum_kernel(int64_t packs, const P* first, const P* second, const P* third,
                           float* sum) {
  const int64_t at = global_thread();
  if (at >= packs) return;
  const P a = first[at], b = second[at], c = third[at];
  Pack<float, P::kSize> result;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) result.set(i, a[i] + b[i] + c[i]);
  reinterpret_cast<decltype(result)*>(sum)[at] = result;
}

template <typename P>
__global__ void split_kernel(int64_t packs, const float* sum, P* first, P* second, P* third) {
  const int64_t at = global_thread();
  if (at >= packs) return;
  auto rest = reinterpret_cast<const Pack<float, P::kSize>*>(sum)[at];
  for (P* parts : {first, second, third}) {
    const P part = P::of(rest.values);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) rest.values[i] -= part[i];
    parts[at] = part;
  }
}

}  // namespace

void exact_sum(Launch launch, int64_t count, const void* first, const void* second,
               const void* third, float* sum) {
  with_pack(launch, "exact_sum", count, {first, second, third, sum}, [&](auto pack) {
    using P = decltype(pack);
    sum_kernel<<<divide_up(count / P::kSize, kThreads), kThreads, 0, stream_of(launch)>>>(
        count / P::kSize, static_cast<const P*>(first), static_cast<const P*>(second),
        static_cast<const P*>(third), sum);
  });
}

void split_exact_sum(Launch launch, int64_t count, const float* sum, void* first, void* second,
                     void* third) {
  with_pack(launch, "split_exact_sum", count, {first, second, third, sum}, [&](auto pack) {
    using P = decltype(pack);
    split_kernel<<<divide_up(count / P::kSize, kThreads), kThreads, 0, stream_of(launch)>>>(
        count / P::kSize, sum, static_cast<P*>(first), static_cast<P*>(second),
        static_cast<P*>(third));
  });
}

}  // namespace ebb::cuda::detail
