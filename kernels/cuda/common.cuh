#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <type_traits>

#include "core/arithmetic.h"
#include "core/error.h"
#include "kernels/cuda/kernels.h"

namespace ebb::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xFFFFFFFF;

/// N neighbouring elements that move as one load or store.
template <typename T, int N>
struct alignas(sizeof(T) * N) Pack {
  using Element = T;
  static constexpr int kSize = N;

  /// Values in bf16 are converted in pairs, which takes fewer instructions.
  static constexpr bool kInPairs = std::is_same_v<T, __nv_bfloat16> && N % 2 == 0;

  __device__ static Pack of(const float (&exact)[N]) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; i += kInPairs ? 2 : 1) {
      if constexpr (kInPairs) {
        reinterpret_cast<__nv_bfloat162*>(pack.values)[i / 2] =
            __floats2bfloat162_rn(exact[i], exact[i + 1]);
      } else {
        pack.set(i, exact[i]);
      }
    }
    return pack;
  }

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
  __device__ void set(int i, float value) { values[i] = static_cast<T>(value); }

  T values[N];
};

inline void require_started(const char* name) {
  const cudaError_t status = cudaGetLastError();
  require(status == cudaSuccess, name, ": the kernel did not start: ", cudaGetErrorString(status));
}

/// Calls `launch_as(T{})` with the launch's element type, and checks that the kernel started.
template <typename Function>
void with_element(Launch launch, const char* name, Function launch_as) {
  if (launch.dtype == Dtype::kFloat32) launch_as(float{});
  if (launch.dtype == Dtype::kBFloat16) launch_as(__nv_bfloat16{});
  if (launch.dtype == Dtype::kFloat16) launch_as(__half{});
  require_started(name);
}

/// Calls `launch_as(Pack{})`: of 16 bytes if `width` and the addresses allow, else of one element.
template <typename Function>
void with_pack(Launch launch, const char* name, int64_t width,
               std::initializer_list<const void*> arrays, Function launch_as) {
  with_element(launch, name, [&](auto element) {
    using Wide = Pack<decltype(element), 16 / sizeof(element)>;
    const bool aligned = std::all_of(arrays.begin(), arrays.end(), [](const void* array) {
      return reinterpret_cast<uintptr_t>(array) % 16 == 0;
    });
    if (aligned && width % Wide::kSize == 0) return launch_as(Wide{});
    launch_as(Pack<decltype(element), 1>{});
  });
}

inline cudaStream_t stream_of(Launch launch) { return static_cast<cudaStream_t>(launch.stream); }

/// Whole warps for a block that shares `count` items, up to `limit` threads.
inline int threads_for(int64_t count, int limit = 1024) {
  return static_cast<int>(std::min<int64_t>(round_up(count, kWarp), limit));
}

__device__ inline int64_t global_thread() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

/// Softmax works in base 2, for which the GPU has one instruction.
__device__ inline float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

/// Rotates a column of a head's first half, x, and its twin in the second, y. The roundings are
/// spelled out, so that every kernel gets the same bits.
__device__ inline float2 rotate_pair(float2 pair, float cos, float sin) {
  return {fmaf(pair.x, cos, -__fmul_rn(pair.y, sin)), fmaf(pair.y, cos, __fmul_rn(pair.x, sin))};
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

template <typename T, typename Op>
__device__ T warp_reduce(T value, Op op) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = op(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

/// Every thread gets the same result, and the order is fixed, so runs repeat bit for bit.
template <typename T, typename Op>
__device__ T block_reduce(T value, Op op) {
  __shared__ T of_warp[kWarp];
  value = warp_reduce(value, op);
  __syncthreads();  // The last call's readers are done.
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < blockDim.x / kWarp; ++warp) value = op(value, of_warp[warp]);
  return value;
}

}  // namespace ebb::cuda
