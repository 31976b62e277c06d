// Matrices in FP8 (E4M3), with a scale for each row. Every scale is a power of two, so scaling
// rounds nothing: a value keeps its four leading bits unless it is tiny beside its row's largest.
#pragma once

#include "core/device.h"

namespace ebb::detail {

/// On a GPU, both sizes of a matmul's weights must be multiples of this.
constexpr int64_t kFp8Alignment = 16;

struct Fp8Rows {
  static Fp8Rows empty(at::IntArrayRef shape, at::Device device);

  bool defined() const { return codes.defined(); }

  /// The values. They are exact in fp32 and in bf16.
  Tensor dequantized(at::ScalarType dtype) const;

  Tensor codes;   ///< [..., rows, columns], as bytes.
  Tensor scales;  ///< [..., rows], in fp32. A row that is not finite has a NaN here.
};

/// Gives each row the least scale at which its largest value fits. A GPU takes only bf16.
Fp8Rows quantize_rows(const Tensor& rows);

/// A matrix whose rows' scales are known: either its codes, or the values that they came from.
struct ScaledRows {
  Tensor values;
  Tensor scales;
};

/// Hopper multiplies in FP8 only along rows, so a backward pass needs transposes. This transposes
/// the last two dimensions, after multiplying each row by its entry of `factors` if that is
/// defined. All rows of the result have one scale, and zeros pad them to a multiple of
/// kFp8Alignment.
Fp8Rows transpose_to_fp8(const ScaledRows& matrix, const Tensor& factors = {});

}  // namespace ebb::detail
