#include "model/model.h"

#include "model/decoder.h"
#include "model/encoder.h"

namespace ebb {

Model::Model(ModelConfig config, at::TensorOptions options)
    : config_(std::move(config)), parameters_(options) {
  if (config_.is_decoder()) {
    backbone_ = std::make_unique<Decoder>(parameters_, config_);
  } else {
    backbone_ = std::make_unique<Encoder>(parameters_, config_);
  }
}

Tensor Model::hidden_states(const Tensor& tokens, const Tensor& positions,
                            Attention& attention) const {
  parameters_.require_resident("forward");
  return backbone_->forward(tokens, positions, attention);
}

Tensor Model::hidden_states(const PackedBatch& batch, Recompute recompute) const {
  parameters_.require_resident("forward");
  return backbone_->forward_recomputing(batch, recompute);
}

}  // namespace ebb
