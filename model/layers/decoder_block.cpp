#include "model/layers/decoder_block.h"

#include "model/autograd.h"

namespace ebb {

Tensor HiddenState::sum() const {
  if (!residual.rounded.defined()) return hidden;
  if (!residual.remainder.defined()) return hidden + residual.rounded;
  return (hidden.to(at::kFloat) + residual.remainder.detach() + residual.rounded)
      .to(hidden.dtype());
}

Residual HiddenState::as_residual() const {
  if (!residual.rounded.defined() || hidden.scalar_type() == at::kFloat) return {sum()};
  // The terms are added in the order of `add_norm`, on which activation checkpointing relies.
  const Tensor exact = hidden.detach().to(at::kFloat);
  if (residual.remainder.defined()) exact.add_(residual.remainder.detach());
  const Tensor rounded = exact.add_(residual.rounded.detach()).to(hidden.dtype());
  const auto backward = [](const Tensors& grads) { return Tensors{grads[0], grads[0]}; };
  return {with_backward(Tensors{rounded}, {hidden, residual.rounded}, {}, backward)[0],
          exact.sub_(rounded).to(hidden.dtype())};
}

Tensor HiddenState::exact_sum() const {
  Tensor exact = hidden.to(at::kFloat);
  if (residual.rounded.defined()) exact = exact + residual.rounded;
  return residual.remainder.defined() ? exact + residual.remainder.detach() : exact;
}

HiddenState HiddenState::of_exact_sum(const Tensor& sum, caffe2::TypeMeta dtype) {
  const Tensor rounded = sum.to(dtype);
  if (rounded.is_same(sum)) return {sum};
  return {rounded, {(sum.detach() - rounded.detach()).to(dtype)}};
}

Tensors HiddenState::tensors() const {
  return {hidden, residual.rounded, residual.remainder, layer_input, full_kv, sliding_kv};
}

HiddenState HiddenState::of_tensors(const Tensors& tensors) {
  return {tensors[0], {tensors[1], tensors[2]}, tensors[3], tensors[4], tensors[5]};
}

PreNorm::PreNorm(ModelPart& part, const std::string& name)
    : norm_(part, name),
      // Under tensor parallelism the matmul reads the rows of all ranks, which travel unquantized.
      quantizes_(part.config.numerics.fp8_matmuls && part.grid.tensor.size() == 1) {
  // The next layer counts its input as kept. After this norm, that input can be recomputed.
  part.add_cost(name, {.kept = -part.hidden_bytes(), .recomputable = part.hidden_bytes()});
}

PreNorm::Output PreNorm::forward(const HiddenState& input, const BlockPass& pass) const {
  detail::Fp8Rows quantized;
  const Normed output = norm_(input.hidden, input.residual, quantizes_ ? &quantized : nullptr);
  Operand normed = pass.selective ? norm_.recomputable(output) : Operand(output.normed);
  normed.quantized = quantized;
  return {normed, output.sum};
}

FeedForward::FeedForward(ModelPart& part, const std::string& name, int64_t layer)
    : mlp_(make_mlp(part, layer, name)) {
  part.add_cost(name, {.kept = part.hidden_bytes()});
}

Tensor FeedForward::forward(const Operand& input, const BlockPass& pass, bool ends_block) const {
  Operand gathered = pass.split.gather(input);
  if (const auto* experts = std::get_if<MixtureOfExperts>(&mlp_)) {
    return pass.split.reduce(experts->forward(gathered, gathered, pass));
  }
  gathered.output_is_unused = ends_block && pass.output_is_unused;
  return pass.split.reduce(std::get<Mlp>(mlp_)(gathered, pass.selective));
}

PreNormBlock::PreNormBlock(ModelPart& part, int64_t layer, const std::string& name)
    : attention_norm_(part, name + ".attention_norm"),
      attention_(part, name + ".attention", layer),
      mlp_norm_(part, name + ".mlp_norm"),
      mlp_(part, name + ".mlp", layer) {}

HiddenState PreNormBlock::forward(const HiddenState& input, const BlockPass& pass) const {
  const auto [normed, residual] = attention_norm_.forward(input, pass);
  const Tensor attended = attention_.forward(normed, pass);
  const auto [normed_again, sum] = mlp_norm_.forward({attended, residual}, pass);
  return {mlp_.forward(normed_again, pass, /*ends_block=*/true), sum};
}

}  // namespace ebb
