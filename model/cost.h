#pragma once

#include "core/device.h"

namespace ebb {

/// The size of a microbatch, from which a model bounds the memory of a pass.
struct MicrobatchShape {
  at::Device device = at::kCPU;
  int64_t tokens = 0;  ///< A prompt that several samples share counts once.
  int64_t longest_sequence = 0;
  double response_share = 1;  ///< At most this share of the tokens reach the model's head.
  /// The keys that attention reads, over `tokens`. It is above 1 where samples share a prompt.
  double context_ratio = 1;
};

}  // namespace ebb
