#pragma once

#include <cuda_fp8.h>

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/fp8.h"

/// Conversions to and from FP8.
namespace ebb::cuda::detail {

/// The bits of a float without its sign. They order as its magnitude does, with NaN on top.
__device__ inline uint32_t magnitude_of(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

/// The scale of a row whose largest magnitude is `largest`.
__device__ inline float fp8_scale(uint32_t largest) {
  if (largest >= magnitude_of(INFINITY)) return NAN;
  const int exponent = (largest + kFp8RoundingCarry) >> kFloatMantissaBits;
  return __int_as_float(max(exponent - kFp8LargestExponent, kLeastScaleExponent)
                        << kFloatMantissaBits);
}

__device__ inline uint16_t encode_pair(float first, float second) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
}

__device__ inline float2 decode_pair(uint16_t codes) {
  return __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
}

/// The codes of a pack's values times `factor`.
template <typename P>
__device__ Pack<uint8_t, P::kSize> encode(P values, float factor) {
  Pack<uint8_t, P::kSize> codes;
  if constexpr (P::kSize == 1) {
    codes.values[0] = encode_pair(values[0] * factor, 0);
  } else {
#pragma unroll
    for (int i = 0; i < P::kSize; i += 2) {
      reinterpret_cast<uint16_t*>(codes.values)[i / 2] =
          encode_pair(values[i] * factor, values[i + 1] * factor);
    }
  }
  return codes;
}

template <typename P>
__device__ uint32_t largest_magnitude(P values) {
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) largest = max(largest, magnitude_of(values[i]));
  return largest;
}

}  // namespace ebb::cuda::detail
