#include "model/decoder.h"

#include "core/error.h"
#include "model/architectures/registry.h"
#include "model/autograd.h"
#include "model/kept_state.h"
#include "model/layers/built_in_blocks.h"
#include "model/layers/rotary_table.h"

namespace ebb {
namespace {

Parameter* add_frequencies(ModelPart& part, const std::string& name,
                           const std::optional<RotaryConfig>& rotary, int64_t head_size) {
  if (!rotary) return nullptr;
  return &part.parameters.add(name, {detail::rotated_pairs(*rotary, head_size)},
                              {.trainable = false, .derived = true}, at::kFloat);
}

void fill_frequencies(Parameter* table, const std::optional<RotaryConfig>& rotary) {
  if (table == nullptr) return;
  table->allocate();
  table->read().copy_(detail::rotary_frequencies(*rotary, table->weight.numel()));
}

/// Activation checkpointing: keeps only the block's input, and runs it again in the backward pass.
HiddenState checkpointed(const DecoderBlock& block, const HiddenState& input, const BlockPass& pass,
                         const PackedAttention& attention) {
  // Under frozen embeddings no gradient flows in, but the second pass needs one to hang on.
  Tensors inputs = input.tensors();
  if (!inputs[0].requires_grad()) inputs[0] = inputs[0].detach().requires_grad_();
  const auto forward = [&block, attention, cos_sin = pass.cos_sin, split = pass.split,
                        watch = pass.watch,
                        sliding_cos_sin = pass.sliding_cos_sin](const Tensors& in) {
    PackedAttention own = attention;
    const BlockPass again{own,
                          cos_sin,
                          split,
                          /*selective=*/false,
                          watch,
                          /*output_is_unused=*/at::GradMode::is_enabled(),
                          sliding_cos_sin};
    return block.forward(HiddenState::of_tensors(in), again).tensors();
  };
  const auto restore = [kept = detail::compacted(input), dtype = input.hidden.scalar_type()] {
    return detail::expanded(kept, dtype);
  };
  return HiddenState::of_tensors(recomputed(inputs, forward, restore));
}

}  // namespace

Decoder::Decoder(ModelPart& part, bool tied_head)
    : part_(part),
      frequencies_(
          add_frequencies(part, "rotary_frequencies", part.config.rotary, part.config.head_size)),
      sliding_frequencies_(add_frequencies(part, "sliding_rotary_frequencies",
                                           part.config.sliding_rotary,
                                           part.config.heads_of(/*sliding=*/true).head_size)) {
  const RankGrid& grid = part.grid;
  if (grid.is_first_stage() || (tied_head && grid.is_last_stage())) {
    tokens_.emplace(part, "tokens", part.config.vocab_size,
                    tied_head ? grid.pipeline.ends() : Group());
  }
  if (grid.is_first_stage() && !part.config.rotary) {
    positions_.emplace(part, "positions", part.config.max_positions);
  }
  require(grid.pipeline.size() == 1 ||
              (part.config.layer_input_size == 0 && part.config.shared_kv_layers == 0),
          "per-layer embeddings and shared keys and values do not cross pipeline stages");
  if (part.config.layer_input_size > 0) layer_inputs_.emplace(part, "layer_inputs");
  const Architecture& family = architecture_of(part.config);
  for (int64_t layer = part.own_layers().begin; layer < part.own_layers().end; ++layer) {
    const std::string name = concat("layers.", layer);
    blocks_.push_back(family.make_block
                          ? family.make_block(part, layer, name)
                          : detail::make_built_in_block(family.norm_placement, part, layer, name));
  }
  if (grid.is_last_stage()) final_norm_.emplace(part, "final_norm");
}

Tensor Decoder::angles_of(const Tensor& positions) const {
  if (frequencies_ == nullptr) return {};
  return detail::scaled_rotary_angles(*part_.config.rotary, positions, frequencies_->read());
}

Tensor Decoder::sliding_angles_of(const Tensor& positions) const {
  if (sliding_frequencies_ == nullptr) return {};
  return detail::scaled_rotary_angles(*part_.config.sliding_rotary, positions,
                                      sliding_frequencies_->read());
}

HiddenState Decoder::embed(const Tensor& tokens, const Tensor& positions,
                           const TokenSplit& split) const {
  const Tensor embedded = split.reduce((*tokens_)(tokens));
  const double scale = part_.config.embedding_scale;
  return {scale == 1 ? embedded : embedded * scale,
          {positions_ ? split.reduce((*positions_)(positions)) : Tensor()}};
}

Tensors Decoder::layer_inputs_of(const Tensor& tokens, const HiddenState& embedded,
                                 const TokenSplit& split) const {
  return layer_inputs_ ? layer_inputs_->forward(tokens, embedded.hidden, split)
                       : Tensors(blocks_.size());
}

Tensor Decoder::forward(const Tensor& tokens, const Tensor& positions, Attention& attention) const {
  require(part_.grid.pipeline.size() == 1, "forward: a pipeline stage takes packed batches only");
  const BlockPass pass{.attention = attention,
                       .cos_sin = angles_of(positions),
                       .split = {part_.grid.tensor, tokens.numel(), /*scattered=*/false},
                       .sliding_cos_sin = sliding_angles_of(positions)};
  HiddenState state = embed(tokens, positions, pass.split);
  const Tensors layer_inputs = layer_inputs_of(tokens, state, pass.split);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    state.layer_input = layer_inputs[i];
    state = blocks_[i]->forward(state, pass);
  }
  return (*final_norm_)(state.hidden, state.residual).normed;
}

Tensor Decoder::forward_packed(const PackedBatch& batch, const PassOptions& options) const {
  PackedAttention attention(batch.boundaries, batch.routing);
  const BlockPass pass{attention,
                       angles_of(batch.positions),
                       {part_.grid.tensor, batch.tokens.numel(), /*scattered=*/true},
                       options.recompute == Recompute::kSelective,
                       options.watch,
                       /*output_is_unused=*/false,
                       sliding_angles_of(batch.positions)};
  // Between pipeline stages the state travels as one fp32 tensor.
  HiddenState state =
      part_.grid.is_first_stage()
          ? embed(batch.tokens, batch.positions, pass.split)
          : HiddenState::of_exact_sum(options.carried, part_.parameters.options().dtype());
  const Tensors layer_inputs = layer_inputs_of(batch.tokens, state, pass.split);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    state.layer_input = layer_inputs[i];
    state = options.recompute == Recompute::kFull
                ? checkpointed(*blocks_[i], state, pass, attention)
                : blocks_[i]->forward(state, pass);
  }
  if (!final_norm_) return state.exact_sum();
  return pass.split.gather((*final_norm_)(state.hidden, state.residual).normed).value;
}

void Decoder::fill_derived_tables() {
  fill_frequencies(frequencies_, part_.config.rotary);
  fill_frequencies(sliding_frequencies_, part_.config.sliding_rotary);
}

}  // namespace ebb
