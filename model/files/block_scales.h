#pragma once

#include "model/files/fp8_config.h"
#include "model/files/safetensors.h"
#include "model/slice.h"

namespace ebb::detail {

/// An FP8 weight's scales are stored under its name with this suffix.
inline constexpr std::string_view kScalesSuffix = "_scale_inv";

/// The scales of an FP8 matrix. A weight is its stored value times the scale of its block.
struct BlockScales {
  /// The scales of the tensor `name`, which has these `values`, or nothing if it is not in FP8.
  /// `block` is what the config in `folder` states. Scales that do not fit are an InputError.
  static std::optional<BlockScales> of(const std::string& name, const Tensor& values,
                                       const TensorMap& tensors, std::optional<Fp8Block> block,
                                       const fs::path& folder);

  /// Writes the weights of one tile of `values` to `target`, and rounds them only once.
  void dequantize(const Tensor& values, const Tile& tile, const Tensor& target) const;

  Tensor scales;
  Fp8Block block;
};

}  // namespace ebb::detail
