#include "model/layers/norm.h"

#include "model/autograd.h"

namespace ebb {

Norm::Norm(ModelPart& part, const std::string& name)
    : rule_{.centered = part.config.centered_norm,
            .eps = part.config.norm_eps,
            .unit_offset = part.config.unit_offset_norm},
      weight_(&part.add(name, ".weight", {part.copied(name, part.config.hidden_size)})),
      bias_(rule_.centered ? &part.add(name, ".bias", {part.copied(name, part.config.hidden_size)})
                           : nullptr) {
  part.add_cost(name, {.kept = part.hidden_bytes()});
}

Normed Norm::normalize(const Tensor& input, const Residual& residual,
                       detail::Fp8Rows* quantized) const {
  return add_norm(input, residual, weight_->read(), bias(), rule_, quantized);
}

Normed Norm::operator()(const Tensor& input, const Residual& residual,
                        detail::Fp8Rows* quantized) const {
  const Normed result = normalize(
      input.detach(), {detached(residual.rounded), detached(residual.remainder)}, quantized);
  const Tensors outputs = with_backward(
      Tensors{result.normed, result.sum.rounded}, Tensors{input, residual.rounded},
      {weight_, bias_}, [*this, sum = result.sum.rounded](const Tensors& grads) {
        const NormGrads grad = add_norm_backward(grads[0], grads[1], sum, weight_->read(), rule_);
        if (trains(weight_)) weight_->grad().add_(grad.weight);
        if (trains(bias_)) bias_->grad().add_(grad.bias);
        return Tensors{grad.input, grad.input};
      });
  return {outputs[0], {outputs[1], result.sum.remainder}};
}

Operand Norm::recomputable(const Normed& output) const {
  return {output.normed,
          [*this, sum = output.sum.rounded.detach()] { return normalize(sum, {}).normed; }};
}

Tensor detail::rms_norm(const Tensor& input, Parameter* weight, double eps) {
  const Tensor rows = input.detach().contiguous().view({-1, input.size(-1)});
  const auto gain = [weight, rows] {
    return weight != nullptr ? weight->read() : rows.new_ones({rows.size(1)});
  };
  const Tensor normed = add_norm(rows, {}, gain(), {}, {.eps = eps}).normed;
  return with_backward(normed.view(input.sizes()), input, {weight}, [=](const Tensor& grad) {
    const NormGrads grads =
        add_norm_backward(grad.view(rows.sizes()), {}, rows, gain(), {.eps = eps});
    if (trains(weight)) weight->grad().add_(grads.weight);
    return grads.input.view(grad.sizes());
  });
}

}  // namespace ebb
