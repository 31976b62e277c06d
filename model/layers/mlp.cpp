#include "model/layers/mlp.h"

#include "core/error.h"
#include "kernels/batch_invariant.h"
#include "kernels/clamped_swiglu.h"
#include "kernels/geglu.h"
#include "kernels/swiglu.h"
#include "model/architectures/registry.h"
#include "model/autograd.h"

namespace ebb {
namespace {

Tensor activate(const Tensor& input, Activation activation) {
  if (activation == Activation::kRelu) return at::relu(input);
  if (activation == Activation::kGelu) return at::gelu(input);
  if (activation == Activation::kGeluTanh) return at::gelu(input, "tanh");
  const auto gated = detail::GatedActivation::of(activation);
  const Tensor gate_up = input.detach();
  return with_backward(gated.forward(gate_up), input, {}, [gated, gate_up](const Tensor& grad) {
    return gated.backward(grad, gate_up);
  });
}

std::vector<RowShard> up_shards(const ModelPart& part, const std::string& name, int64_t size) {
  if (!part.config.has_gated_mlp()) return {part.divided(name + ".up", size)};
  if (architecture_of(part.config).fused_gate_up) {
    const Range own = part.grid.tensor.shard(size);
    return {{name + ".gate_up", 2 * size, own}, {name + ".gate_up", 2 * size, own.shifted(size)}};
  }
  return {part.divided(name + ".gate", size), part.divided(name + ".up", size)};
}

}  // namespace

detail::GatedActivation detail::GatedActivation::of(Activation activation) {
  if (activation == Activation::kGeGlu) return {geglu, geglu_backward};
  if (activation == Activation::kClampedSwiGlu) return {clamped_swiglu, clamped_swiglu_backward};
  require(activation == Activation::kSwiGlu, "expected an activation function that has a gate");
  return {swiglu, swiglu_backward};
}

Mlp::Mlp(ModelPart& part, const std::string& name, int64_t size)
    : activation_(part.config.activation),
      is_batch_invariant_(part.config.numerics.batch_invariant),
      up_(part, name + ".up", part.config.hidden_size, up_shards(part, name, size),
          part.config.mlp_bias),
      down_(Linear::row_parallel(part, name + ".down", size, part.config.hidden_size,
                                 part.config.mlp_bias)) {
  part.add_cost(name, cost(part, size / part.grid.tensor.size()));
}

LayerCost Mlp::cost(const ModelPart& part, int64_t units) {
  const int64_t projections = part.config.has_gated_mlp() ? 2 : 1;
  const int64_t activated = units * part.element_bytes();
  const int64_t temporaries = (projections + 1) * activated;
  return {.kept = projections * activated,
          .recomputable = activated,
          .forward_temporaries = temporaries,
          .backward_temporaries = temporaries,
          .matmul_weights = (projections + 1) * units * part.config.hidden_size};
}

Tensor Mlp::operator()(const Operand& input, bool selective) const {
  if (activation_ == Activation::kSwiGlu)
    return Linear::swiglu_between(up_, down_, input, selective);
  const Tensor before = up_(input);
  Operand after = detail::map_rows(before, is_batch_invariant_,
                                   [&](const Tensor& rows) { return activate(rows, activation_); });
  if (selective) {
    after.recompute = [before = before.detach(), kind = activation_] {
      return activate(before, kind);
    };
  }
  return down_(after);
}

}  // namespace ebb
