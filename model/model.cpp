#include "model/model.h"

#include "model/decoder.h"
#include "model/encoder.h"

namespace ebb {

Model::Model(ModelConfig config, at::TensorOptions options, RankGrid grid, bool language_head)
    : part_(std::move(config), options, std::move(grid)), language_head_(language_head) {
  if (part_.config.is_decoder()) {
    backbone_ = std::make_unique<Decoder>(part_, language_head && part_.config.tied_embeddings);
  } else {
    backbone_ = std::make_unique<Encoder>(part_);
  }
}

Tensor Model::hidden_states(const Tensor& tokens, const Tensor& positions,
                            Attention& attention) const {
  parameters().require_resident("forward");
  return backbone_->forward(tokens, positions, attention);
}

Tensor Model::hidden_states(const PackedBatch& batch, const PassOptions& options) const {
  parameters().require_resident("forward");
  return backbone_->forward_packed(batch, options);
}

void Model::run_wave(const detail::Wave& wave) const {
  parameters().require_resident("forward");
  dynamic_cast<const Decoder&>(*backbone_).run_wave(wave);
}

Tensor Model::room_to_carry(const PackedBatch& batch) const {
  if (grid().is_first_stage()) return {};
  return at::empty({divide_up(batch.tokens.numel(), grid().tensor.size()), config().hidden_size},
                   parameters().options().dtype(at::kFloat));
}

}  // namespace ebb
