#pragma once

#include "core/arithmetic.h"
#include "kernels/cuda/kernels.h"

/// The kernels of kernels/fp8.h, and the numbers that they share with their references.
namespace ebb::cuda::detail {

constexpr int kFloatMantissaBits = 23;
/// E4M3's largest value is 1.75 * 2^8. Adding the carry to a float's bits raises its exponent if
/// its mantissa is above 1.75.
constexpr int kFp8LargestExponent = 8;
constexpr int kFp8RoundingCarry = (1 << (kFloatMantissaBits - 2)) - 1;
/// The biased exponent of 2^-60. The product of two scales is still a normal float.
constexpr int kLeastScaleExponent = 127 - 60;

void quantize_rows(Launch launch, int64_t rows, int width, const void* values, uint8_t* codes,
                   float* scales);

struct TransposeArgs {
  int matrices, rows, columns;
  bool is_coded;  ///< The values are FP8 codes. Otherwise they are in bf16.
  const void* values;
  const float* scales;
  const float* factors;  ///< It may be null.
  float* common_scale;   ///< Room for one float.
  uint8_t* out_codes;
  float* out_scales;
};
void transpose_to_fp8(Launch launch, const TransposeArgs& args);

/// A token's bytes in an FP8 cache: the codes of its keys' and its values' heads, then an fp32
/// scale for each head, and padding to a whole sector of memory.
constexpr int64_t fp8_cache_token_bytes(int64_t kv_heads, int64_t head_size) {
  return round_up(2 * kv_heads * (head_size + static_cast<int64_t>(sizeof(float))), 32);
}

}  // namespace ebb::cuda::detail
