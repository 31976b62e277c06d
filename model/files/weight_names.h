#pragma once

#include "model/model.h"

namespace ebb {

/// A tensor of a Hugging Face checkpoint, and what this rank holds of it.
struct StoredTensor {
  std::string name;
  bool transposed = false;  ///< The checkpoint stores the transpose of what the slices hold.
  std::vector<const Slice*> slices;

  const Slice& any() const { return *slices.front(); }

  /// A depthwise convolution is stored as [channels, 1, taps].
  bool is_convolution() const { return any().layer.ends_with(".convolution"); }

  /// The tensor's shape in the checkpoint.
  std::vector<int64_t> shape() const {
    const std::vector<int64_t>& whole = any().whole_shape;
    if (is_convolution()) return {whole[0], 1, whole[1]};
    return transposed ? std::vector{whole[1], whole[0]} : whole;
  }

  /// Calls `visit` with each tile of its weights that is on this rank, and the tile's values.
  void for_each_tile(
      const std::function<void(const Slice&, const Tile&, const Tensor&)>& visit) const;

  /// Sets this rank's weights from `read`, which fills a tensor of `dtype` with a tile's values.
  /// Weights that are held in FP8 are quantized.
  void fill(at::ScalarType dtype,
            const std::function<void(const Tile&, const Tensor&)>& read) const;
};

/// Those that this rank holds a part of, under the names that `transformers` and `peft` write.
std::vector<StoredTensor> stored_tensors(const Model& model);

}  // namespace ebb
