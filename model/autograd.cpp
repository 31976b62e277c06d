#include "model/autograd.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "core/error.h"

namespace ebb {
namespace {

class BackwardNode : public torch::autograd::Node {
 public:
  BackwardNode(std::vector<Parameter*> parameters, std::function<Tensors(const Tensors&)> backward)
      : parameters_(std::move(parameters)), backward_(std::move(backward)) {}

  Tensors apply(Tensors&& grads) override {
    require(backward_ != nullptr, "backward: this forward pass has been through it already");
    for (const Parameter* parameter : parameters_) {
      parameter->require_weight("backward");
      parameter->require_grad("backward");
    }
    for (Tensor& grad : grads) {
      if (grad.defined()) grad = grad.contiguous();
    }
    Tensors input_grads = backward_(grads);
    for (Parameter* parameter : parameters_) parameter->gradient_added();
    return input_grads;
  }

  void release_variables() override { backward_ = nullptr; }

 private:
  std::vector<Parameter*> parameters_;
  std::function<Tensors(const Tensors&)> backward_;
};

}  // namespace

Tensors with_backward(Tensors outputs, const Tensors& inputs,
                      const std::vector<Parameter*>& parameters,
                      std::function<Tensors(const Tensors&)> backward) {
  if (!at::GradMode::is_enabled()) return outputs;
  std::vector<Parameter*> trained;
  std::ranges::copy_if(parameters, std::back_inserter(trained), trains);
  const bool passes_gradient = std::ranges::any_of(
      inputs, [](const Tensor& input) { return input.defined() && input.requires_grad(); });
  if (trained.empty() && !passes_gradient) return outputs;

  for (Parameter* parameter : trained) parameter->expect_gradient();
  const std::shared_ptr<BackwardNode> node(
      new BackwardNode(std::move(trained), std::move(backward)), torch::autograd::deleteNode);
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  for (Tensor& output : outputs) {
    if (!output.defined()) {
      node->add_input_metadata(torch::autograd::Node::undefined_input());
      continue;
    }
    // A fresh handle: `backward` may hold the old one, which must not own the node in turn.
    output = output.variable_data();
    torch::autograd::set_history(output, node);
  }
  return outputs;
}

Tensor with_backward(const Tensor& output, const Tensor& input,
                     const std::vector<Parameter*>& parameters,
                     std::function<Tensor(const Tensor&)> backward) {
  return with_backward(Tensors{output}, Tensors{input}, parameters,
                       [backward = std::move(backward)](const Tensors& grads) {
                         return Tensors{backward(grads[0])};
                       })[0];
}

Tensors recomputed(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& forward) {
  Tensors kept(inputs.size());
  std::ranges::transform(inputs, kept.begin(), detached);
  return recomputed(inputs, forward, [kept] { return kept; });
}

Tensors recomputed(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& forward,
                   std::function<Tensors()> restore) {
  Tensors outputs = [&] {
    const at::NoGradGuard no_grad;
    Tensors values(inputs.size());
    std::ranges::transform(inputs, values.begin(), detached);
    return forward(values);
  }();
  return with_backward(std::move(outputs), inputs, {},
                       [restore = std::move(restore), forward](const Tensors& grads) {
                         return forward_and_backward(restore(), forward, grads);
                       });
}

Tensors forward_and_backward(const Tensors& inputs,
                             const std::function<Tensors(const Tensors&)>& forward,
                             const Tensors& grads) {
  const at::AutoGradMode with_grad(true);
  for (const Tensor& leaf : inputs) {
    if (leaf.defined()) leaf.requires_grad_();
  }
  backward_from(forward(inputs), grads);
  Tensors input_grads;
  for (const Tensor& leaf : inputs) input_grads.push_back(leaf.defined() ? leaf.grad() : Tensor());
  return input_grads;
}

void backward_from(const Tensors& outputs, const Tensors& grads) {
  Tensors roots;
  Tensors root_grads;
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined() || !outputs[i].requires_grad()) continue;
    roots.push_back(outputs[i]);
    root_grads.push_back(grads[i]);
  }
  if (!roots.empty()) torch::autograd::backward(roots, root_grads);
}

}  // namespace ebb
