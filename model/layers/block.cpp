#include "model/layers/block.h"

namespace ebb {

std::variant<Mlp, MixtureOfExperts> make_mlp(ModelPart& part, int64_t layer,
                                             const std::string& name) {
  if (part.config.has_experts_in(layer)) return MixtureOfExperts(part, name, layer);
  return Mlp(part, name, part.config.mlp_size);
}

Block::Block(ModelPart& part, int64_t layer, const std::string& name)
    : attention_norm(part, name + ".attention_norm"),
      attention(part, name + ".attention", layer),
      mlp_norm(part, name + ".mlp_norm"),
      mlp(make_mlp(part, layer, name + ".mlp")) {}

Tensor Block::feed_forward(const Operand& input, bool selective, const RouterWatch& watch) const {
  return run_mlp(mlp, input, selective, watch);
}

Tensor run_mlp(const std::variant<Mlp, MixtureOfExperts>& mlp, const Operand& input, bool selective,
               const RouterWatch& watch) {
  if (const Mlp* dense = std::get_if<Mlp>(&mlp)) return (*dense)(input, selective);
  return std::get<MixtureOfExperts>(mlp)(input, selective, watch);
}

std::vector<Block> make_blocks(ModelPart& part) {
  const Range layers = part.own_layers();
  std::vector<Block> blocks;
  blocks.reserve(layers.size());
  for (int64_t layer = layers.begin; layer < layers.end; ++layer) {
    blocks.emplace_back(part, layer, "layers." + std::to_string(layer));
  }
  return blocks;
}

}  // namespace ebb
