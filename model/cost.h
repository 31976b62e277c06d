#pragma once

#include "core/device.h"

namespace ebb {

/// What one layer costs on one rank. Each layer states it when it is built, and the model adds up
/// its blocks' layers. Sizes are in bytes for each token of a microbatch.
struct LayerCost {
  /// What the forward pass keeps for the backward pass, even with selective recomputation.
  int64_t kept = 0;
  int64_t recomputable = 0;  ///< What it also keeps, unless that is recomputed.
  /// The temporaries of the forward and of the backward pass. Only one layer has them at a time.
  int64_t forward_temporaries = 0;
  int64_t backward_temporaries = 0;
  int64_t backward_per_key = 0;  ///< Further temporaries, for each key that attention reads.
  int64_t communication = 0;     ///< The buffers of collectives, which come on top of those.

  int64_t weight_grad_bytes = 0;  ///< A temporary of the backward pass, whatever the tokens.
  int64_t attention_heads = 0;
  int64_t matmul_weights = 0;   ///< The weights that each token is multiplied with.
  int64_t attention_width = 0;  ///< The heads times their size.
  /// This rank's further weights, of experts that a token does not choose.
  int64_t unmet_weights = 0;

  int64_t backward_temporaries_on_cpu = 0;  ///< If it is larger, it counts there.
  int64_t bytes_per_segment = 0;  ///< Further temporaries, for each packed sequence and prefix.
  /// What a layer that runs as ATen operations holds for one chunk, whatever the tokens.
  int64_t chunk_bytes_without_kernels = 0;
  /// The size of a token's key and value. Some attention kernels copy a shared prompt's for each
  /// sample.
  int64_t key_value_bytes = 0;
};

/// One of a rank's matmuls in FP8, whose quantized operands take memory of their own.
struct Fp8Matmul {
  std::string name;
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t experts = 0;  ///< It is 0 for a linear layer.
};

/// What one layer caches on one rank: keys and values for each token, or a state for each sequence.
struct LayerCache {
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;  ///< The layer reads only this many of the latest tokens. 0 is no limit.
  std::vector<int64_t> state_shape;    ///< A recurrent layer's state, which is in fp32.
  std::vector<int64_t> history_shape;  ///< The latest inputs of its convolution.

  bool is_recurrent() const { return !state_shape.empty(); }
  bool operator==(const LayerCache&) const = default;
};

/// The size of a microbatch, from which a model bounds the memory of a pass.
struct MicrobatchShape {
  at::Device device = at::kCPU;
  int64_t tokens = 0;  ///< A prompt that several samples share counts once.
  int64_t longest_sequence = 0;
  double response_share = 1;  ///< At most this share of the tokens reach the model's head.
  /// The keys that attention reads, over `tokens`. It is above 1 where samples share a prompt.
  double context_ratio = 1;
  /// The most packed sequences and prefixes. 0 is as few as the tokens need.
  int64_t segments = 0;
  bool on_hopper = false;  ///< If it is not set, the bounds hold for any GPU.
};

}  // namespace ebb
