#pragma once

#include <compare>
#include <cstddef>
#include <optional>

namespace ebb {

/// What of one role passes through the device layer by layer, beside compute. It changes no bit.
struct LayerStreaming {
  bool any() const { return weights || kept_grad_buckets.has_value(); }
  auto operator<=>(const LayerStreaming&) const = default;

  /// The weights are whole on the device only for decoding.
  bool weights = false;
  /// Frozen weights are read from the model's own files, and not from a store.
  bool from_files = false;
  /// If it is set, the gradients of all but so many of the first buckets are streamed.
  std::optional<size_t> kept_grad_buckets;
  /// Without this the window holds only one layer, and compute waits for each copy.
  bool prefetches = true;
};

}  // namespace ebb
