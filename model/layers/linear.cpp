#include "model/layers/linear.h"

#include "kernels/products.h"
#include "kernels/swiglu.h"
#include "model/autograd.h"

namespace ebb {

Linear::Linear(ModelPart& part, const std::string& name, Columns inputs,
               const std::vector<RowShard>& outputs, bool bias, bool may_use_fp8)
    : weight_(part, name, outputs, inputs, {may_use_fp8}),
      bias_(bias ? &part.add(name, ".bias", outputs) : nullptr),
      adds_bias_(bias && inputs.own.begin == 0),
      adapters_(LowRank::of(part, name, inputs, outputs)) {}

Linear Linear::row_parallel(ModelPart& part, const std::string& name, int64_t in, int64_t out,
                            bool bias) {
  return {part, name, Columns{in, part.grid.tensor.shard(in)}, {part.copied(name, out)}, bias};
}

Linear::Call Linear::call(const Operand& input) const {
  const Tensor x = input.value.detach();
  Parameter* weight = weight_.parameter();
  Call call{weight_.forward(x, input.quantized), {weight, bias_}};
  if (adds_bias_) call.product.bias = bias_->read().to(x.scalar_type());
  Tensor narrow;
  if (adapters_ && adapters_->is_on()) {
    narrow = adapters_->add_terms(call.product, x);
    call.parameters.insert(call.parameters.end(), {adapters_->down(), adapters_->up()});
  }
  const std::function<Tensor()> kept = trains(weight) || narrow.defined() ? input.kept() : nullptr;
  call.backward = [this, weight, kept, narrow, fp8 = call.product.fp8](const Tensor& grad) {
    const Tensor inputs = kept ? kept() : Tensor();
    const detail::Fp8Rows quantized = fp8 ? detail::quantize_rows(grad) : detail::Fp8Rows();
    if (trains(weight)) {
      fp8 ? accumulate_in_fp8(weight->grad(), quantized, {inputs, fp8->x_scales})
          : accumulate_product(weight->grad(), grad.t(), inputs);
    }
    if (trains(bias_) && adds_bias_) bias_->grad().add_(grad.sum(0, false, at::kFloat));
    detail::Product grad_input =
        weight_.backward(grad, fp8 ? fp8->weight_scales : Tensor(), quantized);
    if (!narrow.defined()) return grad_input;
    detail::ProductTerm& term =
        grad_input.terms.emplace_back(adapters_->backward(grad, inputs, narrow));
    if (fp8)
      term.weight = term.weight.contiguous();  // A kernel takes one layout for all its terms.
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
  const Tensor output =
      input.output_is_unused
          ? gated.out.new_empty({gated.out.size(0), down.weight_.parameter()->weight.size(0)})
          : compute(second.product);
  return with_backward(output, gate_up, second.parameters,
                       [backward = second.backward, values = gated.gate_up](const Tensor& grad) {
                         return compute_swiglu_backward(backward(grad), values);
                       });
}

}  // namespace ebb
