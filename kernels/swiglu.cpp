#include "kernels/swiglu.h"

#include "kernels/launch.h"
#include "kernels/row_chunks.h"

namespace ebb {

using detail::for_row_chunks;

Tensor swiglu(const Tensor& gate_up) {
  Tensor out = at::empty({gate_up.size(0), gate_up.size(1) / 2}, gate_up.options());
  if (!runs_on_gpu(gate_up)) {
    for_row_chunks(out.size(0), [&](Range rows) {
      const auto halves = part_of(gate_up, rows).to(at::kFloat).chunk(2, 1);
      part_of(out, rows).copy_(at::silu(halves[0]).mul_(halves[1]));
    });
    return out;
  }
  cuda::swiglu(launch_for("swiglu", {gate_up}), out.size(0), static_cast<int>(out.size(1)),
               gate_up.const_data_ptr(), out.data_ptr());
  return out;
}

Tensor swiglu_backward(const Tensor& grad, const Tensor& gate_up) {
  Tensor result = at::empty_like(gate_up);
  if (!runs_on_gpu(gate_up)) {
    for_row_chunks(result.size(0), [&](Range rows) {
      const auto halves = part_of(gate_up, rows).to(at::kFloat).chunk(2, 1);
      const auto grads = part_of(result, rows).chunk(2, 1);
      grads[0].copy_(at::silu_backward(halves[1] * part_of(grad, rows), halves[0]));
      grads[1].copy_(at::silu(halves[0]) * part_of(grad, rows));
    });
    return result;
  }
  cuda::swiglu_backward(launch_for("swiglu_backward", {grad, gate_up}), grad.size(0),
                        static_cast<int>(grad.size(1)), grad.const_data_ptr(),
                        gate_up.const_data_ptr(), result.data_ptr());
  return result;
}

}  // namespace ebb
