#include "model/layers/expert_linear.h"

#include "core/error.h"
#include "model/autograd.h"
#include "model/layers/weight_shards.h"
#include "model/naming.h"

namespace ebb::detail {

namespace {

/// The scales that the backward pass needs from the forward pass. Those that are held with the
/// weights are read again, since a view of a streamed parameter must not outlive its layer's turn.
Tensor weight_scales_of(const Product& product) {
  return product.weights_are_new ? product.fp8->weight_scales : Tensor();
}

}  // namespace

ExpertLinear::Shards::Shards(const ModelPart& part, const std::string& mixture, Kind kind) {
  const bool down = kind == Kind::kDown;
  const int64_t size = part.config.experts->mlp_size;
  const int64_t hidden = part.config.hidden_size;
  name = mixture + (down ? ".experts.down" : ".experts.up");
  inputs = down ? Columns{size, part.grid.tensor.shard(size)} : Columns{hidden};
  const int64_t rank = part.config.lora ? part.config.lora->rank : 0;
  const Range own = part.grid.expert.shard(part.config.experts->count);
  for (int64_t expert = own.begin; expert < own.end; ++expert) {
    const std::string layer = concat(mixture, ".experts.", expert);
    if (down) {
      outputs.push_back(part.copied(layer + ".down", hidden));
    } else {
      outputs.push_back(part.divided(layer + ".gate", size));
      outputs.push_back(part.divided(layer + ".up", size));
    }
    narrows.push_back(part.copied(layer + (down ? ".down" : ".gate_up"), rank));
  }
}

ExpertLinear::ExpertLinear(ModelPart& part, Kind kind, const Shards& shards)
    : experts_(part.own_shape().experts->count),
      adds_bias_(kind == Kind::kGateUp || part.grid.tensor.rank() == 0),
      adapters_on_(&part.adapters_on),
      weight_(part, shards.name, shards.outputs, shards.inputs, {.experts = experts_}) {
  const auto add = [&](const char* suffix, const std::vector<RowShard>& rows,
                       std::optional<Columns> columns) {
    return &part.add(shards.name, suffix, rows, columns, /*expert=*/true);
  };
  if (part.config.experts->biases) bias_ = add(".bias", shards.outputs, std::nullopt);
  if (!has_adapters(part.config, kind)) return;
  scale_ = part.config.lora->scale();
  lora_a_ = add(".lora_A.weight", weight_shards(shards.narrows, shards.inputs), shards.inputs);
  lora_b_ = add(".lora_B.weight", shards.outputs, Columns{part.config.lora->rank});
}

bool ExpertLinear::has_adapters(const ModelConfig& config, Kind kind) {
  const std::string_view target = kind == Kind::kDown ? kExpertsDown : kExpertsGateUp;
  return config.lora && std::ranges::count(config.lora->targets, target) > 0;
}

bool ExpertLinear::needs_input() const { return trains(weight_.parameter()) || adapts(); }

std::vector<Parameter*> ExpertLinear::parameters() const {
  if (!adapts()) return {weight_.parameter(), bias_};
  return {weight_.parameter(), bias_, lora_a_, lora_b_};
}

void ExpertLinear::forward_without_rows() const {
  if (bias_ != nullptr && adds_bias_) bias_->read();
  weight_.touch();
  if (!adapts()) return;
  lora_a_->read();
  lora_b_->read();
}

void ExpertLinear::backward_without_rows(bool adapted) const {
  if (trains(weight_.parameter())) weight_.parameter()->grad();
  if (trains(bias_) && adds_bias_) bias_->grad();
  if (adapted) {
    for (const Parameter* adapter : {lora_b_, lora_a_}) {
      adapter->grad();
      adapter->read();
    }
  }
  weight_.touch();
}

ExpertLinear::Output ExpertLinear::forward(const Tensor& x, const RowRuns& runs) const {
  const Tensor biases = bias_ != nullptr && adds_bias_ ? by_expert(bias_->read()) : Tensor();
  Product product = weight_.forward(x);
  product.bias = biases;
  Output output{.values = runs.compute(product), .weight_scales = weight_scales_of(product)};
  if (!adapts()) return output;
  const auto through = [&](const Tensor& rows, const Parameter* adapter) {
    return runs.compute({.terms = {{rows, by_expert(adapter->read())}},
                         .batch_invariant = product.batch_invariant});
  };
  output.narrow = through(x, lora_a_).mul_(scale_);
  output.values.add_(through(output.narrow, lora_b_));
  return output;
}

ExpertLinear::Output ExpertLinear::forward_swiglu(const Tensor& x, const RowRuns& runs,
                                                  Tensor& activated) const {
  const Product product = weight_.forward(x);
  const Gated gated = runs.compute_swiglu(product, /*keeps_gate_up=*/at::GradMode::is_enabled());
  activated = gated.out;
  return {.values = gated.gate_up, .weight_scales = weight_scales_of(product)};
}

Tensor ExpertLinear::accumulate(const Tensor& grad, const std::function<Tensor()>& input,
                                const Tensor& narrow, const RowRuns& runs) const {
  if (trains(weight_.parameter()))
    runs.accumulate(by_expert(weight_.parameter()->grad()), grad, input());
  if (trains(bias_) && adds_bias_) runs.accumulate_sums(by_expert(bias_->grad()), grad);
  if (!narrow.defined()) return {};
  runs.accumulate(by_expert(lora_b_->grad()), grad, narrow);
  const Tensor grad_narrow = runs.linear(grad, by_expert(lora_b_->read()).mT()).mul_(scale_);
  runs.accumulate(by_expert(lora_a_->grad()), grad_narrow, input());
  return runs.linear(grad_narrow, by_expert(lora_a_->read()).mT());
}

}  // namespace ebb::detail
