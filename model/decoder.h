#pragma once

#include "model/backbone.h"
#include "model/layers/decoder_block.h"
#include "model/layers/embedding.h"
#include "model/layers/layer_inputs.h"
#include "model/layers/token_split.h"
#include "model/wave.h"

namespace ebb {

/// A causal transformer: embeddings, the blocks of the config's architecture, and a final norm.
class Decoder : public Backbone {
 public:
  /// With `tied_head`, the last stage holds the token embeddings too.
  Decoder(ModelPart& part, bool tied_head);

  Tensor forward(const Tensor& tokens, const Tensor& positions,
                 Attention& attention) const override;
  Tensor forward_packed(const PackedBatch& batch, const PassOptions& options) const override;
  void run_wave(const detail::Wave& wave) const;
  Parameter& token_embeddings() const override { return tokens_->table(); }
  void fill_derived_tables() override;

 private:
  Tensor angles_of(const Tensor& positions) const;
  Tensor sliding_angles_of(const Tensor& positions) const;
  HiddenState embed(const Tensor& tokens, const Tensor& positions, const TokenSplit& split) const;
  /// One for each block. They are undefined in a model without per-layer embeddings.
  Tensors layer_inputs_of(const Tensor& tokens, const HiddenState& embedded,
                          const TokenSplit& split) const;

  const ModelPart& part_;
  Parameter* frequencies_;
  Parameter* sliding_frequencies_;
  std::optional<Embedding> tokens_;
  std::optional<Embedding> positions_;
  std::optional<detail::LayerInputs> layer_inputs_;
  std::vector<std::unique_ptr<DecoderBlock>> blocks_;
  std::optional<Norm> final_norm_;
};

}  // namespace ebb
