#pragma once

#include "model/config_fields.h"

namespace ebb::detail {

/// The rows and columns of the blocks of a weight that share one scale.
struct Fp8Block {
  int64_t rows = 0;
  int64_t columns = 0;
};

inline bool states_mxfp4(const ConfigFields& config) {
  return config.child("quantization_config").get<std::string>("quant_method", "") == "mxfp4";
}

/// Reads `quantization_config`, and gives nothing for a model that is not in FP8. Every kind but
/// block-wise FP8 and MXFP4 is refused.
inline std::optional<Fp8Block> read_fp8_block(const ConfigFields& config) {
  if (!config.has("quantization_config") || states_mxfp4(config)) return std::nullopt;
  const ConfigFields fields = config.child("quantization_config");
  if (fields.get<std::string>("quant_method", "") != "fp8") {
    fields.refuse("quant_method", "of quantized weights, only fp8 and mxfp4 are supported");
  }
  fields.only<std::string>("fmt", "e4m3");
  fields.only<std::string>("activation_scheme", "dynamic");
  const auto sizes = fields.get<std::vector<int32_t>>("weight_block_size", {128, 128});
  if (fields.is_null("weight_block_size") || sizes.size() != 2 || std::ranges::min(sizes) <= 0) {
    fields.refuse("weight_block_size", "expected two positive numbers");
  }
  return Fp8Block{sizes[0], sizes[1]};
}

}  // namespace ebb::detail
