#include "kernels/geglu.h"

namespace ebb::detail {

Tensor geglu(const Tensor& gate_up) {
  const auto halves = gate_up.chunk(2, 1);
  return at::gelu(halves[0], "tanh").mul_(halves[1]);
}

Tensor geglu_backward(const Tensor& grad, const Tensor& gate_up) {
  const auto halves = gate_up.chunk(2, 1);
  Tensor result = at::empty_like(gate_up);
  // The halves of the result serve as the temporaries, so this needs no more memory than SwiGLU.
  auto grads = result.chunk(2, 1);
  at::mul_out(grads[1], grad, halves[1]);
  at::gelu_backward_out(grads[0], grads[1], halves[0], "tanh");
  at::gelu_out(grads[1], halves[0], "tanh").mul_(grad);
  return result;
}

}  // namespace ebb::detail
