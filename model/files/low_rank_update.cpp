#include "model/files/low_rank_update.h"

namespace ebb::detail {

void LowRankUpdate::merge(const Tensor& base, const std::optional<BlockScales>& fp8,
                          const Tile& tile, const Tensor& target) const {
  // A matmul's rounding depends on its shape, so every layout multiplies the same bands of rows.
  constexpr int64_t kBandRows = 128;
  const Tensor inputs = down.to(at::kFloat).contiguous();
  for (int64_t i = tile.rows.begin / kBandRows; i * kBandRows < tile.rows.end; ++i) {
    const Range band{i * kBandRows, std::min((i + 1) * kBandRows, up.size(0))};
    const Tensor product = part_of(up, band).to(at::kFloat).contiguous().mm(inputs).mul_(scale);
    const Tile own{tile.rows.intersect(band), tile.columns};
    const Tensor sum = at::empty({own.rows.size(), own.columns.size()}, at::kFloat);
    fp8 ? fp8->dequantize(base, own, sum) : void(sum.copy_(own.of(base)));
    sum.add_(Tile{own.rows.shifted(-band.begin), own.columns}.of(product));
    part_of(target, own.rows.shifted(-tile.rows.begin)).copy_(sum);
  }
}

}  // namespace ebb::detail
