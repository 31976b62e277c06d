#pragma once

#include <optional>

#include "core/parameter.h"
#include "parallel/group.h"

namespace ebb {

/// A rectangle of one of the whole model's tensors, which lies end to end in some flat tensor.
/// Files and checkpoints are read and written by tile, whatever the layout. A vector is one column.
struct Tile {
  Range rows;
  Range columns;
  int64_t offset = 0;

  int64_t numel() const { return rows.size() * columns.size(); }
  Tensor in(const Tensor& flat) const {
    return flat.narrow(0, offset, numel()).view({rows.size(), columns.size()});
  }
  Tensor of(const Tensor& whole) const {
    return part_of(part_of(whole.dim() == 1 ? whole.unsqueeze(1) : whole, rows), columns, 1);
  }
};

/// This rank's block of one of the whole model's tensors. A parameter is a stack of them.
struct Slice {
  std::string layer;   ///< "layers.0.attention.query"
  std::string suffix;  ///< ".weight"
  std::vector<int64_t> whole_shape;
  Range rows;
  Range columns;
  /// The ranks of one replica of the model that hold the same block. Their gradients add up.
  Group copies;
  bool across_stages = false;

  Parameter* parameter = nullptr;
  int64_t first_row = 0;  ///< Where the block starts in the parameter.
  /// What a vector holds in a model with random weights. Unset, that follows from its name.
  std::optional<double> initial_value;
  Parameter* row_scales = nullptr;  ///< It is set if `parameter` holds FP8 codes.

  /// The block's elements in the flattened parameter.
  Range elements() const {
    return {first_row * columns.size(), (first_row + rows.size()) * columns.size()};
  }

  /// The parts of the block that lie in a range of the flattened parameter. Their offsets count
  /// from the start of that range.
  std::vector<Tile> tiles_in(Range run) const;

  bool is_adapter() const { return suffix.starts_with(".lora_"); }
};

}  // namespace ebb
