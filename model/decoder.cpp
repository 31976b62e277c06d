#include "model/decoder.h"

#include "core/error.h"
#include "kernels/exact_sum.h"
#include "model/architectures/registry.h"
#include "model/autograd.h"
#include "model/layers/built_in_blocks.h"
#include "model/layers/rotary_table.h"

namespace ebb {
namespace {

Parameter* add_frequencies(ModelPart& part, const std::string& name,
                           const std::optional<RotaryConfig>& rotary) {
  if (!rotary) return nullptr;
  return &part.parameters.add(name, {detail::rotated_pairs(*rotary, part.config.head_size)},
                              {.trainable = false, .derived = true}, at::kFloat);
}

void fill_frequencies(Parameter* table, const std::optional<RotaryConfig>& rotary) {
  if (table == nullptr) return;
  table->allocate();
  table->read().copy_(detail::rotary_frequencies(*rotary, table->weight.numel()));
}

/// Keeps the three parts of a state as their sum in fp32, which is smaller.
std::function<Tensors()> kept_as_one(const HiddenState& state) {
  const at::NoGradGuard no_grad;
  return
      [sum = detail::exact_sum(state.hidden, state.residual), dtype = state.hidden.scalar_type()] {
        const auto [hidden, residual] = detail::split_exact_sum(sum, dtype);
        return Tensors{hidden, residual.rounded, residual.remainder};
      };
}

/// Activation checkpointing: keeps only the block's input, and runs it again in the backward pass.
HiddenState checkpointed(const DecoderBlock& block, const HiddenState& input, const BlockPass& pass,
                         const PackedAttention& attention) {
  // Under frozen embeddings no gradient flows in, but the second pass needs one to hang on.
  const Tensor hidden =
      input.hidden.requires_grad() ? input.hidden : input.hidden.detach().requires_grad_();
  const Tensors inputs = {hidden, input.residual.rounded, input.residual.remainder};
  const auto forward = [&block, attention, cos_sin = pass.cos_sin, split = pass.split,
                        watch = pass.watch,
                        sliding_cos_sin = pass.sliding_cos_sin](const Tensors& in) {
    PackedAttention own = attention;
    const HiddenState next =
        block.forward({in[0], {in[1], in[2]}},
                      {own, cos_sin, split, /*selective=*/false, watch,
                       /*output_is_unused=*/at::GradMode::is_enabled(), sliding_cos_sin});
    return Tensors{next.hidden, next.residual.rounded, next.residual.remainder};
  };
  const Tensors out = input.residual.remainder.defined()
                          ? recomputed(inputs, forward, kept_as_one(input))
                          : recomputed(inputs, forward);
  return {out[0], {out[1], out[2]}};
}

/// Between pipeline stages the state travels as one fp32 tensor, which keeps all the residual's
/// bits.
Tensor for_next_stage(const HiddenState& state) {
  const Tensor sum = state.hidden.to(at::kFloat) + state.residual.rounded;
  return state.residual.remainder.defined() ? sum + state.residual.remainder.detach() : sum;
}

HiddenState from_previous_stage(const Tensor& carried, caffe2::TypeMeta dtype) {
  const Tensor rounded = carried.to(dtype);
  if (rounded.is_same(carried)) return {carried};
  return {rounded, {(carried.detach() - rounded.detach()).to(dtype)}};
}

}  // namespace

Decoder::Decoder(ModelPart& part, bool tied_head)
    : part_(part),
      frequencies_(add_frequencies(part, "rotary_frequencies", part.config.rotary)),
      sliding_frequencies_(
          add_frequencies(part, "sliding_rotary_frequencies", part.config.sliding_rotary)) {
  const RankGrid& grid = part.grid;
  if (grid.is_first_stage() || (tied_head && grid.is_last_stage())) {
    tokens_.emplace(part, "tokens", part.config.vocab_size,
                    tied_head ? grid.pipeline.ends() : Group());
  }
  if (grid.is_first_stage() && !part.config.rotary) {
    positions_.emplace(part, "positions", part.config.max_positions);
  }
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

Tensor Decoder::forward(const Tensor& tokens, const Tensor& positions, Attention& attention) const {
  require(part_.grid.pipeline.size() == 1, "forward: a pipeline stage takes packed batches only");
  const BlockPass pass{.attention = attention,
                       .cos_sin = angles_of(positions),
                       .split = {part_.grid.tensor, tokens.numel(), /*scattered=*/false},
                       .sliding_cos_sin = sliding_angles_of(positions)};
  HiddenState state = embed(tokens, positions, pass.split);
  for (const auto& block : blocks_) state = block->forward(state, pass);
  return (*final_norm_)(state.hidden, state.residual).normed;
}

Tensor Decoder::forward_packed(const PackedBatch& batch, const PassOptions& options) const {
  PackedAttention attention(batch.boundaries);
  const BlockPass pass{attention,
                       angles_of(batch.positions),
                       {part_.grid.tensor, batch.tokens.numel(), /*scattered=*/true},
                       options.recompute == Recompute::kSelective,
                       options.watch,
                       /*output_is_unused=*/false,
                       sliding_angles_of(batch.positions)};
  HiddenState state =
      part_.grid.is_first_stage()
          ? embed(batch.tokens, batch.positions, pass.split)
          : from_previous_stage(options.carried, part_.parameters.options().dtype());
  for (const auto& block : blocks_) {
    state = options.recompute == Recompute::kFull ? checkpointed(*block, state, pass, attention)
                                                  : block->forward(state, pass);
  }
  if (!final_norm_) return for_next_stage(state);
  return pass.split.gather((*final_norm_)(state.hidden, state.residual).normed).value;
}

void Decoder::fill_derived_tables() {
  fill_frequencies(frequencies_, part_.config.rotary);
  fill_frequencies(sliding_frequencies_, part_.config.sliding_rotary);
}

}  // namespace ebb
