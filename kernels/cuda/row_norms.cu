// One warp sums each row, in a fixed order. So a row's norm has the same bits whatever rows are
// reduced with it and however it is aligned, and a streamed step clips as a resident one does.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/optimizer.h"

namespace ebb::cuda::detail {
namespace {

constexpr int kThreads = 256;
constexpr int kInFlight = 16;

template <typename T>
__global__ void row_norms_kernel(const T* values, int64_t count, int row_size, float* norms) {
  const int64_t row = global_thread() / kWarp;
  if (row * row_size >= count) return;
  const T* own = values + row * row_size;
  const int size = static_cast<int>(min(int64_t{row_size}, count - row * row_size));
  float sum = 0;
  for (int first = threadIdx.x % kWarp; first < size; first += kInFlight * kWarp) {
    float loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      loaded[i] = first + i * kWarp < size ? static_cast<float>(own[first + i * kWarp]) : 0;
    }
#pragma unroll
    for (const float value : loaded) sum = fmaf(value, value, sum);
  }
  sum = warp_reduce(sum, Sum());
  if (threadIdx.x % kWarp == 0) norms[row] = sqrtf(sum);
}

}  // namespace

void row_norms(Launch launch, const void* values, int64_t count, int row_size, float* norms) {
  with_element(launch, "row_norms", [&](auto element) {
    const int64_t blocks = divide_up(divide_up(count, row_size), kThreads / kWarp);
    row_norms_kernel<<<blocks, kThreads, 0, stream_of(launch)>>>(
        static_cast<const decltype(element)*>(values), count, row_size, norms);
  });
}

}  // namespace ebb::cuda::detail
