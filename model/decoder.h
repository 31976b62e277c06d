#pragma once

#include "model/backbone.h"

namespace ebb {

/// GPT-2 and the Llama family: causal, with a norm before each half of a block.
class Decoder : public Backbone {
 public:
  Decoder(ParameterSet& parameters, const ModelConfig& config);

  Tensor forward(const Tensor& tokens, const Tensor& positions,
                 Attention& attention) const override;
  Parameter& token_embeddings() const override { return tokens_.table(); }
  void fill_derived_tables() override;

 private:
  std::optional<RotaryConfig> rotary_;
  Parameter* frequencies_;
  Embedding tokens_;
  std::optional<Embedding> positions_;
  std::vector<Block> blocks_;
  Norm final_norm_;
};

}  // namespace ebb
