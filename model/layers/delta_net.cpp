#include "model/layers/delta_net.h"

#include "kernels/cuda/delta_net.h"
#include "kernels/delta_net_reference.h"
#include "model/autograd.h"

namespace ebb::detail {
namespace {

DeltaNetRule rule_of(const ModelConfig& config, int ranks = 1) {
  const DeltaNetConfig& sizes = config.delta_net.value();
  return {.key_heads = sizes.key_heads / ranks,
          .value_heads = sizes.value_heads / ranks,
          .key_size = sizes.key_size,
          .value_size = sizes.value_size,
          .history = sizes.convolution_size - 1,
          .eps = config.norm_eps};
}

/// This rank's queries, keys and values, of a layer that has a row for each channel.
std::vector<RowShard> channel_shards(const ModelPart& part, const std::string& layer) {
  const DeltaNetRule whole = rule_of(part.config);
  const Range keys = part.grid.tensor.shard(whole.key_width());
  const Range values = part.grid.tensor.shard(whole.value_width());
  return {{layer, whole.channels(), keys},
          {layer, whole.channels(), keys.shifted(whole.key_width())},
          {layer, whole.channels(), values.shifted(2 * whole.key_width())}};
}

std::vector<RowShard> input_shards(const ModelPart& part, const std::string& name) {
  const DeltaNetRule whole = rule_of(part.config);
  std::vector<RowShard> shards = channel_shards(part, name + ".qkv_proj");
  shards.push_back(part.divided(name + ".gate_proj", whole.value_width()));
  shards.push_back(part.divided(name + ".beta_proj", whole.value_heads));
  shards.push_back(part.divided(name + ".step_proj", whole.value_heads));
  return shards;
}

Parameter* add_for_each_head(ModelPart& part, const std::string& name) {
  return &part.add(name, "", {part.divided(name, rule_of(part.config).value_heads)});
}

/// This norm multiplies by its weight alone, also where the model's others add 1 to theirs.
Parameter* add_norm(ModelPart& part, const std::string& name) {
  Parameter& weight =
      part.add(name, ".weight", {part.copied(name, rule_of(part.config).value_size)});
  part.slices.back().initial_value = 1;
  return &weight;
}

}  // namespace

GatedDeltaNet::GatedDeltaNet(ModelPart& part, const std::string& name, int64_t layer)
    : layer_(layer),
      rule_(rule_of(part.config, part.grid.tensor.size())),
      in_(part, name + ".in", part.config.hidden_size, input_shards(part, name), /*bias=*/false),
      convolution_(&part.add(name + ".convolution", ".weight",
                             channel_shards(part, name + ".convolution"),
                             Columns{rule_.history + 1})),
      log_decay_rate_(add_for_each_head(part, name + ".log_decay_rate")),
      step_bias_(add_for_each_head(part, name + ".step_bias")),
      norm_(add_norm(part, name + ".norm")),
      out_(Linear::row_parallel(part, name + ".out_proj", rule_of(part.config).value_width(),
                                part.config.hidden_size, /*bias=*/false)) {
  part.add_cost(name, cost(part));
  part.caches[layer] = {.state_shape = {rule_.value_heads, rule_.value_size, rule_.key_size},
                        .history_shape = {rule_.history, rule_.channels()}};
}

LayerCost GatedDeltaNet::cost(const ModelPart& part) const {
  const int64_t input = rule_.input_width() * part.element_bytes();
  const int64_t output = rule_.value_width() * part.element_bytes();
  const DeltaNetMemory on_cpu = delta_net_reference_memory(rule_);
  const bool has_kernels = rule_.has_kernels(part.parameters.options().dtype().toScalarType());
  const DeltaNetMemory on_gpu = has_kernels ? delta_net_kernel_memory(rule_) : on_cpu;
  return {
      .kept = part.hidden_bytes() + input + output,
      .forward_temporaries = input + std::max(on_gpu.forward_per_token, on_cpu.forward_per_token),
      .backward_temporaries = input + output + on_gpu.backward_per_token,
      .matmul_weights = part.config.hidden_size * (rule_.input_width() + rule_.value_width()),
      .backward_temporaries_on_cpu = input + output + on_cpu.backward_per_token,
      .bytes_per_segment = std::max(on_gpu.per_segment, on_cpu.per_segment),
      .chunk_bytes_without_kernels = cuda::detail::kDeltaChunkTokens * on_cpu.backward_per_token};
}

DeltaNetWeights GatedDeltaNet::weights() const {
  return {convolution_->read(), log_decay_rate_->read(), step_bias_->read(), norm_->read()};
}

Tensor GatedDeltaNet::forward(const Operand& input, const BlockPass& pass) const {
  const Tensor projected = in_(pass.split.gather(input));
  const Tensor values = projected.detach();
  const RecurrentContext context = pass.attention.recurrent_context(layer_, rule_.history);
  const auto backward = [this, values, segments = context.segments](const Tensor& grad) {
    const DeltaNetGrads grads = delta_net_backward(grad, values, weights(), rule_, *segments);
    if (trains(convolution_)) convolution_->grad().add_(grads.weights.convolution);
    if (trains(log_decay_rate_)) log_decay_rate_->grad().add_(grads.weights.log_decay_rate);
    if (trains(step_bias_)) step_bias_->grad().add_(grads.weights.step_bias);
    if (trains(norm_)) norm_->grad().add_(grads.weights.norm);
    return grads.input;
  };
  const Tensor mixed = with_backward(delta_net(values, weights(), rule_, context), projected,
                                     {convolution_, log_decay_rate_, step_bias_, norm_}, backward);
  return pass.split.reduce(out_(mixed));
}

}  // namespace ebb::detail
