#include "model/files/block_scales.h"

#include <ATen/Parallel.h>

#include <cmath>

#include "core/error.h"

namespace ebb::detail {
namespace {

constexpr int64_t kMxfp4Block = 32;

/// Each byte has two E2M1 numbers, the first in its low half. Their products with a power of 2 are
/// exact in bf16.
Tensor rows_of_mxfp4(const Tensor& blocks, const Tensor& exponents) {
  static constexpr std::array<float, 16> kValues = {0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                                    -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  constexpr int kExponentBias = 127;
  constexpr int64_t kRowsPerTask = 64;
  Tensor weights = at::empty({blocks.size(0), blocks.size(1) * kMxfp4Block}, at::kBFloat16);
  const auto bytes = blocks.accessor<const uint8_t, 3>();
  const auto powers = exponents.accessor<const uint8_t, 2>();
  at::parallel_for(0, blocks.size(0), kRowsPerTask, [&](int64_t begin, int64_t end) {
    auto* next = weights.data_ptr<at::BFloat16>() + begin * weights.size(1);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t block = 0; block < bytes.size(1); ++block) {
        const float scale = std::ldexp(1.0F, powers[row][block] - kExponentBias);
        const auto pairs = bytes[row][block];
        for (int64_t i = 0; i < kMxfp4Block / 2; ++i) {
          *next++ = kValues[pairs[i] % 16] * scale;
          *next++ = kValues[pairs[i] / 16] * scale;
        }
      }
    }
  });
  return weights;
}

}  // namespace

std::optional<BlockScales> BlockScales::of(const std::string& name, const Tensor& values,
                                           const TensorMap& tensors, std::optional<Fp8Block> block,
                                           const fs::path& folder) {
  const std::string scales_name = concat(name, kScalesSuffix);
  const auto found = tensors.find(scales_name);
  const std::string origin = concat(folder.string(), ": tensor '", name, "'");
  if (values.scalar_type() == at::kByte && values.dim() == 3) {
    require_input(values.size(2) == kMxfp4Block / 2 && found != tensors.end() &&
                      found->second.scalar_type() == at::kByte &&
                      found->second.sizes() == values.sizes().slice(0, 2),
                  origin,
                  " is in MXFP4, so it needs blocks of 16 bytes, and one byte in its "
                  "_scales tensor for each block");
    return BlockScales{found->second, {1, kMxfp4Block}};
  }
  if (values.scalar_type() != at::kFloat8_e4m3fn) {
    require_input(found == tensors.end(), origin, " has scales, but its dtype is not FP8");
    return std::nullopt;
  }
  require_input(block.has_value(), origin,
                " is in FP8, but config.json has no quantization_config");
  require_input(found != tensors.end(), origin, " is in FP8, but '", scales_name, "' is missing");
  require_input(values.dim() == 2, origin, " is in FP8, but it is not a matrix");
  const Tensor& scales = found->second;
  const std::vector<int64_t> shape = {divide_up(values.size(0), block->rows),
                                      divide_up(values.size(1), block->columns)};
  require_input(scales.sizes() == shape && scales.is_floating_point(), origin,
                " needs floating-point scales of shape ", at::IntArrayRef(shape), ", but has ",
                scales.scalar_type(), " of shape ", scales.sizes());
  return BlockScales{scales, *block};
}

std::vector<int64_t> BlockScales::shape_of(const Tensor& values) const {
  return {values.size(0), values.size(1) * (is_mxfp4() ? kMxfp4Block : 1)};
}

void BlockScales::dequantize(const Tensor& values, const Tile& tile, const Tensor& target) const {
  if (is_mxfp4()) {
    const Tensor rows = rows_of_mxfp4(part_of(values, tile.rows), part_of(scales, tile.rows));
    target.copy_(part_of(rows, tile.columns, 1));
    return;
  }
  const Tensor block_of_column =
      at::arange(tile.columns.begin, tile.columns.end).div(block.columns, "floor");
  // One row of blocks at a time keeps the fp32 copy small.
  for (int64_t i = tile.rows.begin / block.rows; i * block.rows < tile.rows.end; ++i) {
    const Range rows = tile.rows.intersect({i * block.rows, (i + 1) * block.rows});
    const Tensor weights = Tile{rows, tile.columns}.of(values).to(at::kFloat);
    weights.mul_(scales[i].to(at::kFloat).index_select(0, block_of_column));
    part_of(target, rows.shifted(-tile.rows.begin)).copy_(weights);
  }
}

}  // namespace ebb::detail
