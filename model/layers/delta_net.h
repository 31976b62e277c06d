#pragma once

#include "model/layers/attention.h"

namespace ebb::detail {

/// Gated DeltaNet, the linear attention that takes the place of SelfAttention in most blocks of
/// Qwen3.5. Tensor ranks divide its heads.
class GatedDeltaNet {
 public:
  GatedDeltaNet(ModelPart& part, const std::string& name, int64_t layer);

  /// The output for this tensor rank's tokens. It runs the collectives of tensor parallelism.
  Tensor forward(const Operand& input, const BlockPass& pass) const;

 private:
  DeltaNetWeights weights() const;
  LayerCost cost(const ModelPart& part) const;

  int64_t layer_;
  DeltaNetRule rule_;
  Linear in_;
  Parameter* convolution_;
  Parameter* log_decay_rate_;
  Parameter* step_bias_;
  Parameter* norm_;
  Linear out_;
};

}  // namespace ebb::detail
