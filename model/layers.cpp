#include "model/layers.h"

#include "kernels/products.h"
#include "kernels/swiglu.h"
#include "model/autograd.h"

namespace ebb {
namespace {

Parameter* add_vector(ParameterSet& parameters, const std::string& name, int64_t size) {
  return &parameters.add(name, {size}, {.decays = false});
}

Tensor weight_of(const Parameter* parameter) {
  return parameter != nullptr ? parameter->read() : Tensor();
}

Tensor activate(const Tensor& input, Activation activation) {
  if (activation == Activation::kRelu) return at::relu(input);
  if (activation == Activation::kGelu) return at::gelu(input);
  if (activation == Activation::kGeluTanh) return at::gelu(input, "tanh");
  const Tensor gate_up = input.detach();
  return with_backward(swiglu(gate_up), input, {},
                       [gate_up](const Tensor& grad) { return swiglu_backward(grad, gate_up); });
}

}  // namespace

Linear::Linear(ParameterSet& parameters, const std::string& name, int64_t in, int64_t out,
               bool bias)
    : weight_(&parameters.add(name + ".weight", {out, in})),
      bias_(bias ? add_vector(parameters, name + ".bias", out) : nullptr) {}

Tensor Linear::in_fp32(const Tensor& input) const { return (*this)(input.to(at::kFloat)); }

Tensor Linear::operator()(const Operand& input) const {
  Tensor x = input.value.detach();
  const Tensor weight = weight_->read().to(x.scalar_type());
  const Tensor output =
      ebb::linear(x, weight, bias_ != nullptr ? bias_->read().to(x.scalar_type()) : Tensor());
  const std::function<Tensor()> kept = input.recompute ? input.recompute : [x] { return x; };
  return with_backward(output, input.value, {weight_, bias_},
                       [*this, kept, weight](const Tensor& grad) {
                         if (trains(weight_)) {
                           accumulate_product(weight_->main_grad, grad.t(), kept());
                         }
                         if (trains(bias_)) bias_->main_grad.add_(grad.sum(0, false, at::kFloat));
                         return ebb::linear(grad, weight.t());
                       });
}

Embedding::Embedding(ParameterSet& parameters, const std::string& name, int64_t count,
                     int64_t width)
    : table_(&parameters.add(name + ".weight", {count, width})) {}

Tensor Embedding::operator()(const Tensor& ids) const {
  return with_backward(table_->read().index_select(0, ids), Tensor(), {table_},
                       [table = table_, ids](const Tensor& grad) {
                         accumulate_rows(table->main_grad, ids, grad);
                         return Tensor();
                       });
}

Norm::Norm(ParameterSet& parameters, const std::string& name, int64_t width,
           const ModelConfig& config)
    : rule_{.centered = config.centered_norm, .eps = config.norm_eps},
      weight_(add_vector(parameters, name + ".weight", width)),
      bias_(rule_.centered ? add_vector(parameters, name + ".bias", width) : nullptr) {}

Normed Norm::operator()(const Tensor& input, const Residual& residual) const {
  const Normed result =
      add_norm(input.detach(), {detached(residual.rounded), detached(residual.remainder)},
               weight_->read(), weight_of(bias_), rule_);
  const Tensors outputs = with_backward(
      Tensors{result.normed, result.sum.rounded}, Tensors{input, residual.rounded},
      {weight_, bias_}, [*this, sum = result.sum.rounded](const Tensors& grads) {
        const NormGrads grad = add_norm_backward(grads[0], grads[1], sum, weight_->weight, rule_);
        if (trains(weight_)) weight_->main_grad.add_(grad.weight);
        if (trains(bias_)) bias_->main_grad.add_(grad.bias);
        return Tensors{grad.input, grad.input};
      });
  return {outputs[0], {outputs[1], result.sum.remainder}};
}

Operand Norm::recomputable(const Normed& output) const {
  return {output.normed, [*this, sum = output.sum.rounded.detach()] {
            return add_norm(sum, {}, weight_->weight, weight_of(bias_), rule_).normed;
          }};
}

Mlp::Mlp(ParameterSet& parameters, const std::string& name, const ModelConfig& config)
    : activation_(config.activation),
      up_(parameters, name + ".up", config.hidden_size,
          config.mlp_size * (activation_ == Activation::kSwiGlu ? 2 : 1), config.mlp_bias),
      down_(parameters, name + ".down", config.mlp_size, config.hidden_size, config.mlp_bias) {}

Tensor Mlp::operator()(const Operand& input) const {
  const Tensor before = up_(input);
  Operand after = activate(before, activation_);
  if (input.recompute) {
    after.recompute = [before = before.detach(), kind = activation_] {
      return activate(before, kind);
    };
  }
  return down_(after);
}

}  // namespace ebb
