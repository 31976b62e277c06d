#pragma once

#include "model/backbone.h"

namespace ebb {

/// DistilBERT: bidirectional, with a norm after each half of a block.
class Encoder : public Backbone {
 public:
  Encoder(ParameterSet& parameters, const ModelConfig& config);

  Tensor forward(const Tensor& tokens, const Tensor& positions,
                 Attention& attention) const override;
  Parameter& token_embeddings() const override { return tokens_.table(); }

 private:
  Embedding tokens_;
  Embedding positions_;
  Norm embedding_norm_;
  std::vector<Block> blocks_;
};

}  // namespace ebb
