#include "model/encoder.h"

namespace ebb {

Encoder::Encoder(ParameterSet& parameters, const ModelConfig& config)
    : tokens_(parameters, "tokens", config.vocab_size, config.hidden_size),
      positions_(parameters, "positions", config.max_positions, config.hidden_size),
      embedding_norm_(parameters, "embedding_norm", config.hidden_size, config),
      blocks_(make_blocks(parameters, config)) {}

Tensor Encoder::forward(const Tensor& tokens, const Tensor& positions, Attention& attention) const {
  Tensor x = embedding_norm_(tokens_(tokens), {positions_(positions)}).normed;
  for (const Block& block : blocks_) {
    x = block.attention_norm(block.attention(x, /*cos_sin=*/{}, attention), {x}).normed;
    x = block.mlp_norm(block.mlp(x), {x}).normed;
  }
  return x;
}

}  // namespace ebb
