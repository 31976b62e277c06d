#pragma once

#include "model/files/fp8_config.h"
#include "model/files/safetensors.h"
#include "model/slice.h"

namespace ebb::detail {

/// A quantized weight's scales are stored under its name with this suffix.
inline constexpr std::string_view kScalesSuffix = "_scale_inv";

/// The scales of a quantized matrix. A weight is its stored value times the scale of its block.
/// In MXFP4, the values are [rows, blocks, 16] bytes, and each scale is a biased exponent of 2.
struct BlockScales {
  /// The scales of the tensor `name`, which has these `values`, or nothing if it is not quantized.
  /// `block` is what the config in `folder` states. Scales that do not fit are an InputError.
  static std::optional<BlockScales> of(const std::string& name, const Tensor& values,
                                       const TensorMap& tensors, std::optional<Fp8Block> block,
                                       const fs::path& folder);

  bool is_mxfp4() const { return scales.scalar_type() == at::kByte; }

  /// The shape of the matrix that `values` stand for.
  std::vector<int64_t> shape_of(const Tensor& values) const;

  /// Writes the weights of one tile of `values` to `target`, and rounds them only once.
  void dequantize(const Tensor& values, const Tile& tile, const Tensor& target) const;

  Tensor scales;
  Fp8Block block;
};

}  // namespace ebb::detail
