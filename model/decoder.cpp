#include "model/decoder.h"

#include <numbers>

#include "kernels/rotary.h"
#include "model/autograd.h"

namespace ebb {
namespace {

/// In fp32 throughout, as the models were trained with.
Tensor rotary_frequencies(const RotaryConfig& rotary, int64_t count) {
  const Tensor plain = at::pow(rotary.theta, at::arange(count, at::kFloat) / count).reciprocal();
  Tensor stretched = plain / rotary.factor;
  if (!rotary.bands) return stretched;
  const auto [low, high, original_positions] = *rotary.bands;
  const Tensor turns = plain * (original_positions / (2 * std::numbers::pi));
  return at::lerp(stretched, plain, ((turns - low) / (high - low)).clamp(0, 1));
}

std::optional<Embedding> position_embeddings(ParameterSet& parameters, const ModelConfig& config) {
  if (config.rotary) return std::nullopt;
  return Embedding(parameters, "positions", config.max_positions, config.hidden_size);
}

}  // namespace

Decoder::Decoder(ParameterSet& parameters, const ModelConfig& config)
    : rotary_(config.rotary),
      frequencies_(rotary_ ? &parameters.add("rotary_frequencies", {config.head_size / 2},
                                             {.trainable = false, .derived = true}, at::kFloat)
                           : nullptr),
      tokens_(parameters, "tokens", config.vocab_size, config.hidden_size),
      positions_(position_embeddings(parameters, config)),
      blocks_(make_blocks(parameters, config)),
      final_norm_(parameters, "final_norm", config.hidden_size, config) {}

Decoder::Flow Decoder::pass_block(const Block& block, const Flow& flow, const Tensor& cos_sin,
                                  Attention& attention, bool selective) {
  const auto operand = [&](const Norm& norm, const Normed& output) {
    return selective ? norm.recomputable(output) : Operand(output.normed);
  };
  const Normed first = block.attention_norm(flow.update, flow.residual);
  const Normed second = block.mlp_norm(
      block.attention(operand(block.attention_norm, first), cos_sin, attention), first.sum);
  return {block.mlp(operand(block.mlp_norm, second)), second.sum};
}

Tensor Decoder::pass_all(const Tensor& tokens, const Tensor& positions,
                         const BlockPass& pass) const {
  const Tensor cos_sin = rotary_ ? rotary_angles(positions, frequencies_->read()) : Tensor();
  Flow flow{tokens_(tokens), {positions_ ? (*positions_)(positions) : Tensor()}};
  for (const Block& block : blocks_) flow = pass(block, flow, cos_sin);
  return final_norm_(flow.update, flow.residual).normed;
}

Tensor Decoder::forward(const Tensor& tokens, const Tensor& positions, Attention& attention) const {
  return pass_all(tokens, positions,
                  [&](const Block& block, const Flow& flow, const Tensor& cos_sin) {
                    return pass_block(block, flow, cos_sin, attention, /*selective=*/false);
                  });
}

Tensor Decoder::forward_recomputing(const PackedBatch& batch, Recompute recompute) const {
  PackedAttention attention(batch.boundaries);
  return pass_all(
      batch.tokens, batch.positions,
      [&](const Block& block, const Flow& flow, const Tensor& cos_sin) {
        // Until a gradient flows, as under frozen embeddings, there is nothing to hang the rerun
        // on.
        if (recompute != Recompute::kFull || !flow.update.requires_grad()) {
          return pass_block(block, flow, cos_sin, attention, recompute != Recompute::kNone);
        }
        const Tensors out = recomputed(
            {flow.update, flow.residual.rounded, flow.residual.remainder},
            [&block, cos_sin, attention](const Tensors& in) mutable {
              const Flow next = pass_block(block, {in[0], {in[1], in[2]}}, cos_sin, attention,
                                           /*selective=*/false);
              return Tensors{next.update, next.residual.rounded, next.residual.remainder};
            });
        return Flow{out[0], {out[1], out[2]}};
      });
}

void Decoder::fill_derived_tables() {
  if (!rotary_) return;
  frequencies_->allocate();
  frequencies_->weight.copy_(rotary_frequencies(*rotary_, frequencies_->weight.numel()));
}

}  // namespace ebb
