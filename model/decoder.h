#pragma once

#include "model/backbone.h"

namespace ebb {

/// GPT-2 and the Llama family: causal, with a norm before each half of a block.
class Decoder : public Backbone {
 public:
  Decoder(ParameterSet& parameters, const ModelConfig& config);

  Tensor forward(const Tensor& tokens, const Tensor& positions,
                 Attention& attention) const override;
  Tensor forward_recomputing(const PackedBatch& batch, Recompute recompute) const override;
  Parameter& token_embeddings() const override { return tokens_.table(); }
  void fill_derived_tables() override;

 private:
  /// What flows between blocks is update + residual. Each norm does the pending addition on its
  /// way.
  struct Flow {
    Tensor update;
    Residual residual;
  };
  using BlockPass = std::function<Flow(const Block&, const Flow&, const Tensor& cos_sin)>;

  static Flow pass_block(const Block& block, const Flow& flow, const Tensor& cos_sin,
                         Attention& attention, bool selective);
  Tensor pass_all(const Tensor& tokens, const Tensor& positions, const BlockPass& pass) const;

  std::optional<RotaryConfig> rotary_;
  Parameter* frequencies_;
  Embedding tokens_;
  std::optional<Embedding> positions_;
  std::vector<Block> blocks_;
  Norm final_norm_;
};

}  // namespace ebb
