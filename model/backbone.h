#pragma once

#include "data/packing.h"
#include "model/attention.h"
#include "model/recompute.h"

namespace ebb {

/// One transformer layer's parts. Where the norms stand is up to the backbone.
struct Block {
  Block(ParameterSet& parameters, const ModelConfig& config, int64_t layer)
      : Block(parameters, config, layer, "layers." + std::to_string(layer)) {}

  Norm attention_norm;
  SelfAttention attention;
  Norm mlp_norm;
  Mlp mlp;

 private:
  Block(ParameterSet& parameters, const ModelConfig& config, int64_t layer, const std::string& name)
      : attention_norm(parameters, name + ".attention_norm", config.hidden_size, config),
        attention(parameters, name + ".attention", config, layer),
        mlp_norm(parameters, name + ".mlp_norm", config.hidden_size, config),
        mlp(parameters, name + ".mlp", config) {}
};

inline std::vector<Block> make_blocks(ParameterSet& parameters, const ModelConfig& config) {
  std::vector<Block> blocks;
  blocks.reserve(config.layers);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    blocks.emplace_back(parameters, config, layer);
  }
  return blocks;
}

/// A transformer without its head.
class Backbone {
 public:
  virtual ~Backbone() = default;

  /// [tokens, hidden_size] for packed `tokens`.
  virtual Tensor forward(const Tensor& tokens, const Tensor& positions,
                         Attention& attention) const = 0;

  /// The same for training, keeping less for the backward pass where the backbone can.
  virtual Tensor forward_recomputing(const PackedBatch& batch, Recompute /*recompute*/) const {
    PackedAttention attention(batch.boundaries);
    return forward(batch.tokens, batch.positions, attention);
  }

  virtual Parameter& token_embeddings() const = 0;

  /// Computes the tables that no checkpoint holds.
  virtual void fill_derived_tables() {}
};

}  // namespace ebb
