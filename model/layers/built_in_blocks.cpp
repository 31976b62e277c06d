#include "model/layers/built_in_blocks.h"

#include "model/layers/delta_net.h"
#include "model/layers/gemma4_block.h"

namespace ebb::detail {
namespace {

/// x + norm(attention(norm(x))), and then x + norm(mlp(norm(x))).
class SandwichNormBlock : public DecoderBlock {
 public:
  SandwichNormBlock(ModelPart& part, int64_t layer, const std::string& name)
      : attention_norm_(part, name + ".attention_norm"),
        attention_(part, name + ".attention", layer),
        attention_output_norm_(part, name + ".attention_output_norm"),
        mlp_norm_(part, name + ".mlp_norm"),
        mlp_(part, name + ".mlp", layer),
        mlp_output_norm_(part, name + ".mlp_output_norm") {}

  HiddenState forward(const HiddenState& input, const BlockPass& pass) const override {
    const auto [normed, residual] = attention_norm_.forward(input, pass);
    const Tensor attended = attention_output_norm_(attention_.forward(normed, pass)).normed;
    const auto [normed_again, sum] = mlp_norm_.forward({attended, residual}, pass);
    return {mlp_output_norm_(mlp_.forward(normed_again, pass)).normed, sum};
  }

 private:
  PreNorm attention_norm_;
  SelfAttention attention_;
  Norm attention_output_norm_;
  PreNorm mlp_norm_;
  FeedForward mlp_;
  Norm mlp_output_norm_;
};

/// x + norm(attention(x)), and then x + norm(mlp(x)).
class OutputNormBlock : public DecoderBlock {
 public:
  OutputNormBlock(ModelPart& part, int64_t layer, const std::string& name)
      : attention_(part, name + ".attention", layer),
        attention_output_norm_(part, name + ".attention_output_norm"),
        mlp_(part, name + ".mlp", layer),
        mlp_output_norm_(part, name + ".mlp_output_norm") {}

  HiddenState forward(const HiddenState& input, const BlockPass& pass) const override {
    const Residual x = input.as_residual();
    const Tensor attended = attention_output_norm_(attention_.forward(x.rounded, pass)).normed;
    const Residual y = HiddenState{attended, x}.as_residual();
    return {mlp_output_norm_(mlp_.forward(y.rounded, pass)).normed, y};
  }

 private:
  SelfAttention attention_;
  Norm attention_output_norm_;
  FeedForward mlp_;
  Norm mlp_output_norm_;
};

/// x + delta_net(norm(x)), and then x + mlp(norm(x)).
class DeltaNetBlock : public DecoderBlock {
 public:
  DeltaNetBlock(ModelPart& part, int64_t layer, const std::string& name)
      : delta_net_norm_(part, name + ".attention_norm"),
        delta_net_(part, name + ".delta_net", layer),
        mlp_norm_(part, name + ".mlp_norm"),
        mlp_(part, name + ".mlp", layer) {}

  HiddenState forward(const HiddenState& input, const BlockPass& pass) const override {
    const auto [normed, residual] = delta_net_norm_.forward(input, pass);
    const auto [normed_again, sum] =
        mlp_norm_.forward({delta_net_.forward(normed, pass), residual}, pass);
    return {mlp_.forward(normed_again, pass, /*ends_block=*/true), sum};
  }

 private:
  PreNorm delta_net_norm_;
  GatedDeltaNet delta_net_;
  PreNorm mlp_norm_;
  FeedForward mlp_;
};

}  // namespace

std::unique_ptr<DecoderBlock> make_built_in_block(NormPlacement placement, ModelPart& part,
                                                  int64_t layer, const std::string& name) {
  if (part.config.has_delta_net_in(layer))
    return std::make_unique<DeltaNetBlock>(part, layer, name);
  if (placement == NormPlacement::kGemma4) return make_gemma4_block(part, layer, name);
  if (placement == NormPlacement::kInputAndOutput) {
    return std::make_unique<SandwichNormBlock>(part, layer, name);
  }
  if (placement == NormPlacement::kOutput) {
    return std::make_unique<OutputNormBlock>(part, layer, name);
  }
  return std::make_unique<PreNormBlock>(part, layer, name);
}

}  // namespace ebb::detail
