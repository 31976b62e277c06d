#include "kernels/clamped_swiglu.h"

#include "kernels/cuda/clamped_swiglu.h"
#include "kernels/launch.h"
#include "kernels/row_chunks.h"

namespace ebb::detail {

using cuda::detail::kSwiGluLimit;
using cuda::detail::kSwiGluSharpness;

Tensor clamped_swiglu(const Tensor& gate_up) {
  Tensor out = gate_up.new_empty({gate_up.size(0), gate_up.size(1) / 2});
  if (runs_on_gpu(gate_up)) {
    cuda::detail::clamped_swiglu(launch_for("clamped_swiglu", {gate_up}), out.size(0),
                                 static_cast<int>(out.size(1)), address_of(gate_up),
                                 out.data_ptr());
    return out;
  }
  for_row_chunks(out.size(0), [&](Range rows) {
    const auto halves = part_of(gate_up, rows).to(at::kFloat).chunk(2, 1);
    const Tensor gate = halves[0].clamp_max(kSwiGluLimit);
    const Tensor up = halves[1].clamp(-kSwiGluLimit, kSwiGluLimit).add_(1);
    part_of(out, rows).copy_((gate * kSwiGluSharpness).sigmoid_().mul_(gate).mul_(up));
  });
  return out;
}

Tensor clamped_swiglu_backward(const Tensor& grad, const Tensor& gate_up) {
  Tensor result = at::empty_like(gate_up);
  if (runs_on_gpu(gate_up)) {
    cuda::detail::clamped_swiglu_backward(launch_for("clamped_swiglu_backward", {grad, gate_up}),
                                          grad.size(0), static_cast<int>(grad.size(1)),
                                          address_of(grad), address_of(gate_up), result.data_ptr());
    return result;
  }
  for_row_chunks(result.size(0), [&](Range rows) {
    const auto halves = part_of(gate_up, rows).to(at::kFloat).chunk(2, 1);
    const auto grads = part_of(result, rows).chunk(2, 1);
    // The gate's factor is silu(sharp) / kSwiGluSharpness, so its slope is that of SiLU.
    const Tensor sharp = halves[0].clamp_max(kSwiGluLimit).mul_(kSwiGluSharpness);
    const Tensor up = halves[1].clamp(-kSwiGluLimit, kSwiGluLimit).add_(1);
    grads[0].copy_(at::silu_backward(up.mul_(part_of(grad, rows)), sharp));
    grads[0].masked_fill_(halves[0] > kSwiGluLimit, 0);
    grads[1].copy_(at::silu(sharp).div_(kSwiGluSharpness).mul_(part_of(grad, rows)));
    grads[1].masked_fill_(halves[1].abs() > kSwiGluLimit, 0);
  });
  return result;
}

}  // namespace ebb::detail
