#pragma once

#include <functional>
#include <vector>

#include "core/parameter.h"

namespace ebb {

using Tensors = std::vector<Tensor>;

/// Makes `outputs`, which were computed from detached `inputs`, differentiable.
///
/// `backward` turns the outputs' gradients (undefined where unused) into the inputs', and adds to
/// the `main_grad` of each of `parameters` that has one; they check in when it returns. What it
/// captures is freed after the backward pass. Null parameters and undefined inputs are skipped.
Tensors with_backward(Tensors outputs, const Tensors& inputs,
                      const std::vector<Parameter*>& parameters,
                      std::function<Tensors(const Tensors&)> backward);

/// The same for one input and one output.
Tensor with_backward(const Tensor& output, const Tensor& input,
                     const std::vector<Parameter*>& parameters,
                     std::function<Tensor(const Tensor&)> backward);

/// Runs `forward` without keeping anything but its inputs, and again during the backward pass.
/// Some input must need a gradient.
Tensors recomputed(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& forward);

/// The same, but it keeps `restore` in place of the inputs. That must return new tensors, on which
/// `forward` gives the same results.
Tensors recomputed(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& forward,
                   std::function<Tensors()> restore);

/// Runs `forward` on `inputs`, which must be leaves, and then its backward pass from the outputs'
/// gradients. It returns the inputs' gradients. Any of these tensors may be undefined.
Tensors forward_and_backward(const Tensors& inputs,
                             const std::function<Tensors(const Tensors&)>& forward,
                             const Tensors& grads);

/// The backward pass from those outputs whose gradients are defined.
void backward_from(const Tensors& outputs, const Tensors& grads);

/// `detach`, for a tensor that may be undefined.
inline Tensor detached(const Tensor& tensor) { return tensor.defined() ? tensor.detach() : tensor; }

/// Whether `parameter` exists and takes gradients.
inline bool trains(const Parameter* parameter) {
  return parameter != nullptr && parameter->main_grad.defined();
}

}  // namespace ebb
