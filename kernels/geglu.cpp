#include "kernels/geglu.h"

#include "kernels/cuda/geglu.h"
#include "kernels/launch.h"

namespace ebb::detail {

Tensor geglu(const Tensor& gate_up) {
  if (runs_on_gpu(gate_up)) {
    Tensor out = gate_up.new_empty({gate_up.size(0), gate_up.size(1) / 2});
    cuda::detail::geglu(launch_for("geglu", {gate_up}), out.size(0), static_cast<int>(out.size(1)),
                        address_of(gate_up), out.data_ptr());
    return out;
  }
  const auto halves = gate_up.chunk(2, 1);
  return at::gelu(halves[0], "tanh").mul_(halves[1]);
}

Tensor geglu_backward(const Tensor& grad, const Tensor& gate_up) {
  Tensor result = at::empty_like(gate_up);
  if (runs_on_gpu(gate_up)) {
    cuda::detail::geglu_backward(launch_for("geglu_backward", {grad, gate_up}), grad.size(0),
                                 static_cast<int>(grad.size(1)), address_of(grad),
                                 address_of(gate_up), result.data_ptr());
    return result;
  }
  const auto halves = gate_up.chunk(2, 1);
  // The halves of the result serve as the temporaries, so this needs no more memory than SwiGLU.
  auto grads = result.chunk(2, 1);
  at::mul_out(grads[1], grad, halves[1]);
  at::gelu_backward_out(grads[0], grads[1], halves[0], "tanh");
  at::gelu_out(grads[1], halves[0], "tanh").mul_(grad);
  return result;
}

}  // namespace ebb::detail
