#include "model/decoder.h"

#include <numbers>

#include "kernels/rotary.h"

namespace ebb {
namespace {

/// In fp32 throughout, as the models were trained with.
Tensor rotary_frequencies(const RotaryConfig& rotary, int64_t count) {
  const Tensor plain = at::pow(rotary.theta, at::arange(count, at::kFloat) / count).reciprocal();
  const Tensor stretched = plain / rotary.factor;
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

Tensor Decoder::forward(const Tensor& tokens, const Tensor& positions, Attention& attention) const {
  const Tensor cos_sin = rotary_ ? rotary_angles(positions, frequencies_->weight) : Tensor();
  // The stream is update + residual. Each norm does the pending addition on its way.
  Tensor update = tokens_(tokens);
  Tensor residual = positions_ ? (*positions_)(positions) : Tensor();
  for (const Block& block : blocks_) {
    const Normed first = block.attention_norm(update, residual);
    const Normed second =
        block.mlp_norm(block.attention(first.normed, cos_sin, attention), first.sum);
    update = block.mlp(second.normed);
    residual = second.sum;
  }
  return final_norm_(update, residual).normed;
}

void Decoder::fill_derived_tables() {
  if (!rotary_) return;
  frequencies_->allocate();
  frequencies_->weight.copy_(rotary_frequencies(*rotary_, frequencies_->weight.numel()));
}

}  // namespace ebb
