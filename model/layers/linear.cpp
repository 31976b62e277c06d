#include "model/layers/linear.h"

#include "kernels/products.h"
#include "kernels/swiglu.h"
#include "model/autograd.h"
#include "model/layers/weight_shards.h"

namespace ebb {

Linear::Linear(ModelPart& part, const std::string& name, Columns inputs,
               const std::vector<RowShard>& outputs, bool bias)
    : weight_(&part.add(name, ".weight", detail::weight_shards(outputs, inputs), inputs)),
      bias_(bias ? &part.add(name, ".bias", outputs) : nullptr),
      adds_bias_(bias && inputs.own.begin == 0),
      adapters_(LowRank::of(part, name, inputs, outputs)) {}

Linear Linear::row_parallel(ModelPart& part, const std::string& name, int64_t in, int64_t out,
                            bool bias) {
  return {part, name, Columns{in, part.grid.tensor.shard(in)}, {part.copied(name, out)}, bias};
}

Linear::Call Linear::call(const Operand& input) const {
  const Tensor x = input.value.detach();
  const at::ScalarType dtype = x.scalar_type();
  Call call{{{{x, weight_->read().to(dtype)}}, adds_bias_ ? bias_->read().to(dtype) : Tensor()},
            {weight_, bias_}};
  Tensor narrow;
  if (adapters_ && adapters_->is_on()) {
    narrow = adapters_->add_terms(call.product, x);
    call.parameters.insert(call.parameters.end(), {adapters_->down(), adapters_->up()});
  }
  const std::function<Tensor()> kept = trains(weight_) || narrow.defined() ? input.kept() : nullptr;
  call.backward = [this, kept, narrow](const Tensor& grad) {
    const Tensor inputs = kept ? kept() : Tensor();
    if (trains(weight_)) accumulate_product(weight_->grad(), grad.t(), inputs);
    if (trains(bias_) && adds_bias_) bias_->grad().add_(grad.sum(0, false, at::kFloat));
    detail::Product grad_input{{{grad, weight_->read().to(grad.scalar_type()).t()}}};
    if (narrow.defined()) grad_input.terms.push_back(adapters_->backward(grad, inputs, narrow));
    return grad_input;
  };
  return call;
}

Tensor Linear::operator()(const Operand& input) const {
  const Call own = call(input);
  return with_backward(
      compute(own.product), input.value, own.parameters,
      [backward = own.backward](const Tensor& grad) { return compute(backward(grad)); });
}

Tensor Linear::with_fp32_output(const Operand& input) const {
  const Call own = call(input);
  return with_backward(compute_in_fp32(own.product), input.value, own.parameters,
                       [backward = own.backward, dtype = input.value.scalar_type()](
                           const Tensor& grad) { return compute(backward(grad.to(dtype))); });
}

Tensor Linear::swiglu_between(const Linear& up, const Linear& down, const Operand& input,
                              bool selective) {
  const Call first = up.call(input);
  const detail::Gated gated = compute_swiglu(first.product, at::GradMode::is_enabled());
  Operand activated = gated.out;
  if (selective) activated.recompute = [gate_up = gated.gate_up] { return swiglu(gate_up); };
  const Call second = down.call(activated);
  if (!at::GradMode::is_enabled()) return compute(second.product);

  // Each layer has its own node, so that its gradients are reduced as soon as they are complete.
  const Tensor gate_up = with_backward(
      gated.gate_up, input.value, first.parameters,
      [backward = first.backward](const Tensor& grad) { return compute(backward(grad)); });
  const Tensor output = input.output_is_unused
                            ? gated.out.new_empty({gated.out.size(0), down.weight_->weight.size(0)})
                            : compute(second.product);
  return with_backward(output, gate_up, second.parameters,
                       [backward = second.backward, values = gated.gate_up](const Tensor& grad) {
                         return compute_swiglu_backward(backward(grad), values);
                       });
}

}  // namespace ebb
