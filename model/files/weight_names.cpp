#include "model/files/weight_names.h"

#include "core/pieces.h"
#include "kernels/fp8.h"
#include "model/architectures/registry.h"

namespace ebb {
namespace {

/// Under full sharding, a rank's codes start within a row, and its scales belong to other rows. So
/// this quantizes each few rows of which the rank holds either.
void fill_in_fp8(const Slice& slice, at::ScalarType dtype,
                 const std::function<void(const Tile&, const Tensor&)>& read) {
  const int64_t width = slice.columns.size();
  detail::for_pieces(slice.rows.size(), width * dtype_bytes(at::kFloat), [&](Range rows) {
    detail::Fp8Rows quantized;
    const auto store = [&](const Parameter& parameter, int64_t per_row,
                           Tensor detail::Fp8Rows::* part) {
      const Range all =
          Range{rows.begin * per_row, rows.end * per_row}.shifted(slice.first_row * per_row);
      const Range own = all.intersect(parameter.home_elements());
      if (own.size() == 0) return;
      if (!quantized.defined()) {
        const Tensor values =
            at::empty({rows.size(), width}, parameter.weight.options().dtype(dtype));
        read({rows.shifted(slice.rows.begin), slice.columns}, values);
        quantized = detail::quantize_rows(values);
      }
      if (parameter.streams_weight) parameter.read();
      part_of(parameter.home().weight.view(-1), own.shifted(-parameter.shard_begin))
          .copy_(part_of((quantized.*part).view(-1), own.shifted(-all.begin)));
    };
    store(*slice.parameter, width, &detail::Fp8Rows::codes);
    store(*slice.row_scales, 1, &detail::Fp8Rows::scales);
  });
}

}  // namespace

void StoredTensor::fill(at::ScalarType dtype,
                        const std::function<void(const Tile&, const Tensor&)>& read) const {
  if (any().row_scales == nullptr) {
    return for_each_tile(
        [&](const Slice&, const Tile& tile, const Tensor& target) { read(tile, target); });
  }
  for (const Slice* slice : slices) fill_in_fp8(*slice, dtype, read);
}

void StoredTensor::for_each_tile(
    const std::function<void(const Slice&, const Tile&, const Tensor&)>& visit) const {
  for (const Slice* slice : slices) {
    const Parameter& parameter = *slice->parameter;
    if (parameter.streams_weight) parameter.read();
    for (const Tile& tile : slice->tiles_in(parameter.home_elements())) {
      visit(*slice, tile, tile.in(parameter.home().weight.view(-1)));
    }
  }
}

std::vector<StoredTensor> stored_tensors(const Model& model) {
  const Naming& naming = architecture_of(model.config()).naming;
  std::vector<StoredTensor> tensors;
  for (const Slice& slice : model.part().slices) {
    const std::string name = naming.name_of(slice.layer) + slice.suffix;
    if (tensors.empty() || tensors.back().name != name) {
      tensors.push_back({name, naming.transposed_blocks && slice.layer.starts_with("layers.") &&
                                   slice.whole_shape.size() == 2 && !slice.is_adapter()});
    }
    tensors.back().slices.push_back(&slice);
  }
  return tensors;
}

}  // namespace ebb
