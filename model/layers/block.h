#pragma once

#include <variant>

#include "model/layers/attention.h"
#include "model/layers/experts.h"
#include "model/layers/norm.h"

namespace ebb {

/// The MLP of a layer, or its experts if the config gives it some.
std::variant<Mlp, MixtureOfExperts> make_mlp(ModelPart& part, int64_t layer,
                                             const std::string& name);

/// This tensor rank's term of the output of such an MLP or mixture of experts.
Tensor run_mlp(const std::variant<Mlp, MixtureOfExperts>& mlp, const Operand& input, bool selective,
               const RouterWatch& watch);

/// The layers of an encoder's block. A decoder has a DecoderBlock.
struct Block {
  Block(ModelPart& part, int64_t layer, const std::string& name);

  /// This tensor rank's term of the output of the MLP, or of the experts.
  Tensor feed_forward(const Operand& input, bool selective = false,
                      const RouterWatch& watch = nullptr) const;

  Norm attention_norm;
  SelfAttention attention;
  Norm mlp_norm;
  std::variant<Mlp, MixtureOfExperts> mlp;
};

/// The blocks of this pipeline stage.
std::vector<Block> make_blocks(ModelPart& part);

}  // namespace ebb
