#include "model/files/weight_names.h"

#include "model/architectures/registry.h"

namespace ebb {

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
