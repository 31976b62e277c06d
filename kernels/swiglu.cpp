#include "kernels/swiglu.h"

#include "kernels/launch.h"

namespace ebb {

Tensor swiglu(const Tensor& gate_up) {
  if (!runs_on_gpu(gate_up)) {
    const auto halves = gate_up.to(at::kFloat).chunk(2, 1);
    return at::silu(halves[0]).mul_(halves[1]).to(gate_up.scalar_type());
  }
  const Tensor out = at::empty({gate_up.size(0), gate_up.size(1) / 2}, gate_up.options());
  cuda::swiglu(launch_for("swiglu", {gate_up}), out.size(0), static_cast<int>(out.size(1)),
               gate_up.const_data_ptr(), out.data_ptr());
  return out;
}

Tensor swiglu_backward(const Tensor& grad, const Tensor& gate_up) {
  if (!runs_on_gpu(gate_up)) {
    const auto halves = gate_up.to(at::kFloat).chunk(2, 1);
    return at::cat({at::silu_backward(halves[1] * grad, halves[0]), at::silu(halves[0]) * grad}, 1)
        .to(gate_up.scalar_type());
  }
  const Tensor result = at::empty_like(gate_up);
  cuda::swiglu_backward(launch_for("swiglu_backward", {grad, gate_up}), grad.size(0),
                        static_cast<int>(grad.size(1)), grad.const_data_ptr(),
                        gate_up.const_data_ptr(), result.data_ptr());
  return result;
}

}  // namespace ebb
