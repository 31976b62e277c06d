#include "model/files/block_scales.h"

#include "core/error.h"

namespace ebb::detail {

std::optional<BlockScales> BlockScales::of(const std::string& name, const Tensor& values,
                                           const TensorMap& tensors, std::optional<Fp8Block> block,
                                           const fs::path& folder) {
  const std::string scales_name = concat(name, kScalesSuffix);
  const auto found = tensors.find(scales_name);
  const std::string origin = concat(folder.string(), ": tensor '", name, "'");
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

void BlockScales::dequantize(const Tensor& values, const Tile& tile, const Tensor& target) const {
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
