#include "model/layers/layer_inputs.h"

#include <cmath>
#include <numbers>

#include "kernels/batch_invariant.h"
#include "model/layers/norm.h"

namespace ebb::detail {

LayerInputs::LayerInputs(ModelPart& part, const std::string& name)
    : config_(&part.config),
      table_(part, name + ".tokens", config_->vocab_size,
             config_->layers * config_->layer_input_size, Group()),
      projection_(Linear::copied(part, name + ".projection", config_->hidden_size,
                                 config_->layers * config_->layer_input_size, /*bias=*/false)),
      norm_(&part.add(name + ".norm", ".weight",
                      {part.copied(name + ".norm", config_->layer_input_size)})) {}

Tensors LayerInputs::forward(const Tensor& tokens, const Tensor& embedded,
                             const TokenSplit& split) const {
  const std::array shape = {config_->layers, config_->layer_input_size};
  const Tensor looked_up = split.reduce(table_(tokens)).unflatten(1, shape);
  const Tensor projected =
      (projection_(embedded) / std::sqrt(config_->hidden_size)).unflatten(1, shape);
  // In 16 bits, the CPU's `add` with a factor rounds the last elements of a batch differently.
  const Tensor sum = (looked_up * std::sqrt(config_->layer_input_size))
                         .add_(rms_norm(projected, norm_, config_->norm_eps));
  return (sum / std::numbers::sqrt2).unbind(1);
}

LayerInputGate::LayerInputGate(ModelPart& part, const std::string& name)
    : is_batch_invariant_(part.config.numerics.batch_invariant),
      gate_(Linear::copied(part, name + ".gate", part.config.hidden_size,
                           part.config.layer_input_size, /*bias=*/false)),
      out_(Linear::copied(part, name + ".out", part.config.layer_input_size,
                          part.config.hidden_size, /*bias=*/false)) {
  const int64_t size = part.config.layer_input_size;
  // It keeps its input, and the values before and after the activation and the product. The third
  // matmul is the block's share of the projection in LayerInputs.
  part.add_cost(name, {.kept = part.hidden_bytes() + 3 * size * part.element_bytes(),
                       .matmul_weights = 3 * size * part.config.hidden_size});
}

Tensor LayerInputGate::forward(const Tensor& x, const Tensor& layer_input) const {
  const auto gelu = [](const Tensor& rows) { return at::gelu(rows, "tanh"); };
  return out_(map_rows(gate_(x), is_batch_invariant_, gelu) * layer_input);
}

}  // namespace ebb::detail
