#include "kernels/swiglu.h"

#include "core/arithmetic.h"
#include "kernels/launch.h"

namespace ebb {
namespace {

/// The reference works on fp32 copies. It takes a few rows at a time, so that it needs about as
/// little memory as the fused kernel, which is what a plan counts on.
void for_row_chunks(int64_t rows, const std::function<void(Range)>& work) {
  const int64_t chunks = std::min<int64_t>(divide_up(rows, 16), 16);
  for (int64_t i = 0; i < chunks; ++i) work(Range{0, rows}.part(i, chunks));
}

}  // namespace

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
