#include "model/layers/expert_linear.h"

#include "core/error.h"
#include "model/autograd.h"
#include "model/layers/weight_shards.h"
#include "model/naming.h"

namespace ebb::detail {

ExpertLinear::ExpertLinear(ModelPart& part, const std::string& name, Kind kind)
    : experts_(part.own_shape().experts->count),
      adds_bias_(kind == Kind::kGateUp || part.grid.tensor.rank() == 0),
      adapters_on_(&part.adapters_on) {
  const bool down = kind == Kind::kDown;
  const int64_t size = part.config.experts->mlp_size;
  const int64_t hidden = part.config.hidden_size;
  const Columns inputs = down ? Columns{size, part.grid.tensor.shard(size)} : Columns{hidden};
  const int64_t rank = part.config.lora ? part.config.lora->rank : 0;
  std::vector<RowShard> outputs;
  std::vector<RowShard> narrows;  // As in `peft`, the gate and the up projection share lora_A.
  const Range own = part.grid.expert.shard(part.config.experts->count);
  for (int64_t expert = own.begin; expert < own.end; ++expert) {
    const std::string layer = concat(name, ".experts.", expert);
    if (down) {
      outputs.push_back(part.copied(layer + ".down", hidden));
    } else {
      outputs.push_back(part.divided(layer + ".gate", size));
      outputs.push_back(part.divided(layer + ".up", size));
    }
    narrows.push_back(part.copied(layer + (down ? ".down" : ".gate_up"), rank));
  }
  const auto add = [&](const char* suffix, const std::vector<RowShard>& shards,
                       std::optional<Columns> columns) {
    return &part.add(name + (down ? ".experts.down" : ".experts.up"), suffix, shards, columns,
                     /*expert=*/true);
  };
  weight_ = add(".weight", weight_shards(outputs, inputs), inputs);
  if (part.config.experts->biases) bias_ = add(".bias", outputs, std::nullopt);
  if (!has_adapters(part.config, kind)) return;
  scale_ = part.config.lora->scale();
  lora_a_ = add(".lora_A.weight", weight_shards(narrows, inputs), inputs);
  lora_b_ = add(".lora_B.weight", outputs, Columns{rank});
}

bool ExpertLinear::has_adapters(const ModelConfig& config, Kind kind) {
  const std::string_view target = kind == Kind::kDown ? kExpertsDown : kExpertsGateUp;
  return config.lora && std::ranges::count(config.lora->targets, target) > 0;
}

bool ExpertLinear::needs_input() const { return trains(weight_) || adapts(); }

std::vector<Parameter*> ExpertLinear::parameters() const {
  if (!adapts()) return {weight_, bias_};
  return {weight_, bias_, lora_a_, lora_b_};
}

void ExpertLinear::forward_without_rows() const {
  if (bias_ != nullptr && adds_bias_) bias_->read();
  weight_->read();
  if (!adapts()) return;
  lora_a_->read();
  lora_b_->read();
}

void ExpertLinear::backward_without_rows(bool adapted) const {
  if (trains(weight_)) weight_->grad();
  if (trains(bias_) && adds_bias_) bias_->grad();
  if (adapted) {
    for (const Parameter* adapter : {lora_b_, lora_a_}) {
      adapter->grad();
      adapter->read();
    }
  }
  weight_->read();
}

ExpertLinear::Output ExpertLinear::forward(const Tensor& x, const RowRuns& runs) const {
  const Tensor biases = bias_ != nullptr && adds_bias_ ? by_expert(bias_->read()) : Tensor();
  const Tensor values = runs.linear(x, weights(), biases);
  if (!adapts()) return {values};
  const Tensor narrow = runs.linear(x, by_expert(lora_a_->read())).mul_(scale_);
  return {values.add_(runs.linear(narrow, by_expert(lora_b_->read()))), narrow};
}

Tensor ExpertLinear::accumulate(const Tensor& grad, const std::function<Tensor()>& input,
                                const Tensor& narrow, const RowRuns& runs) const {
  if (trains(weight_)) runs.accumulate(by_expert(weight_->grad()), grad, input());
  if (trains(bias_) && adds_bias_) runs.accumulate_sums(by_expert(bias_->grad()), grad);
  if (!narrow.defined()) return {};
  runs.accumulate(by_expert(lora_b_->grad()), grad, narrow);
  const Tensor grad_narrow = runs.linear(grad, by_expert(lora_b_->read()).mT()).mul_(scale_);
  runs.accumulate(by_expert(lora_a_->grad()), grad_narrow, input());
  return runs.linear(grad_narrow, by_expert(lora_a_->read()).mT());
}

Tensor ExpertLinear::input_grad(const Tensor& grad, const Tensor& of_adapters,
                                const RowRuns& runs) const {
  const Tensor of_weights = runs.linear(grad, weights().mT());
  return of_adapters.defined() ? of_weights.add_(of_adapters) : of_weights;
}

}  // namespace ebb::detail
