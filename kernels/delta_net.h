// Gated DeltaNet between its two projections: a short causal convolution, the gated delta rule, and
// a gated RMSNorm. Each value head keeps a matrix S, and for each token computes
//
//   S = decay * S;   S += beta * (v - S k) k';   output = S q
#pragma once

#include <memory>

#include "kernels/delta_segments.h"

namespace ebb::detail {

/// One layer's sizes. A row of its input holds the queries, the keys and the values, which are its
/// `channels`, then the output's gates, and then a logit of beta and a step for each value head.
struct DeltaNetRule {
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t history = 0;  ///< The earlier tokens that the convolution sees.
  double eps = 1e-6;

  int64_t key_width() const { return key_heads * key_size; }
  int64_t value_width() const { return value_heads * value_size; }
  int64_t channels() const { return 2 * key_width() + value_width(); }
  int64_t input_width() const { return channels() + value_width() + 2 * value_heads; }

  Tensor convolved(const Tensor& input) const { return input.narrow(1, 0, channels()); }
  Tensor gates(const Tensor& input) const { return input.narrow(1, channels(), value_width()); }
  Tensor beta_logits(const Tensor& input) const {
    return input.narrow(1, -2 * value_heads, value_heads);
  }
  Tensor steps(const Tensor& input) const { return input.narrow(1, -value_heads, value_heads); }

  /// Whether Ebb's kernels take this shape on a GPU. Every other runs as ATen operations.
  bool has_kernels(at::ScalarType dtype) const;
};

struct DeltaNetWeights {
  Tensor convolution;     ///< [channels, history + 1]
  Tensor log_decay_rate;  ///< A token's decay is exp(-exp(this) * softplus(step + step_bias)).
  Tensor step_bias;
  Tensor norm;  ///< [value_size]
};

/// The state that a recurrent layer keeps for the sequences of a rollout.
struct RecurrentState {
  /// Rows of a decode step that have ended, or only pad it, have this slot. They change no other.
  static constexpr int64_t kScratchSlot = 0;

  Tensor matrices;   ///< [slots, value_heads, value_size, key_size], in fp32.
  Tensor histories;  ///< [slots, history, channels]
};

/// What came before the tokens of one pass.
struct RecurrentContext {
  std::shared_ptr<const DeltaSegments> segments;  ///< It is null in a decode step.
  RecurrentState state;                           ///< It is empty in training and scoring.
  Tensor row_slots;                               ///< A decode step has one token in each of these.
};

/// Returns [tokens, value_width], and brings the context's state up to date.
Tensor delta_net(const Tensor& input, const DeltaNetWeights& weights, const DeltaNetRule& rule,
                 const RecurrentContext& context);

struct DeltaNetGrads {
  Tensor input;
  DeltaNetWeights weights;  ///< These are in fp32.
};

/// It computes the forward pass again, so only the input has to be kept.
DeltaNetGrads delta_net_backward(const Tensor& grad, const Tensor& input,
                                 const DeltaNetWeights& weights, const DeltaNetRule& rule,
                                 const DeltaSegments& segments);

/// The bytes that a pass takes beside its input and the input's gradient.
struct DeltaNetMemory {
  int64_t forward_per_token = 0;
  int64_t backward_per_token = 0;
  int64_t per_segment = 0;
};

DeltaNetMemory delta_net_kernel_memory(const DeltaNetRule& rule);

}  // namespace ebb::detail
