#include "kernels/adamw.h"

#include <cmath>

#include "kernels/launch.h"

namespace ebb {
namespace {

double correction(double beta, const AdamWStep& step) { return 1 - std::pow(beta, step.step); }

/// Each operation rounds once. LibTorch's fused ones round the last few elements of a tensor
/// differently, which would make the result depend on where a streamed step cuts its pieces.
void adamw_reference(const AdamWTensors& tensors, const AdamWStep& step) {
  constexpr int64_t kCachedElements = int64_t{1} << 17;
  const Tensor scratch =
      at::empty({2, std::min(kCachedElements, tensors.main.numel())}, tensors.main.options());
  for (int64_t begin = 0; begin < tensors.main.numel(); begin += kCachedElements) {
    const auto piece = [&](const Tensor& flat) {
      return flat.slice(0, begin, begin + kCachedElements);
    };
    const Tensor main = piece(tensors.main);
    Tensor grad = scratch[0].slice(0, 0, main.numel());
    Tensor term = scratch[1].slice(0, 0, main.numel());
    grad.copy_(piece(tensors.grad)).mul_(step.grad_scale);
    const Tensor mean =
        piece(tensors.exp_avg).mul_(step.beta1).add_(term.copy_(grad).mul_(1 - step.beta1));
    const Tensor square =
        piece(tensors.exp_avg_sq).mul_(step.beta2).add_(grad.mul_(grad).mul_(1 - step.beta2));
    const Tensor deviation =
        at::sqrt_out(grad, square).mul_(1 / std::sqrt(correction(step.beta2, step))).add_(step.eps);
    main.mul_(1 - step.lr * step.weight_decay)
        .sub_(at::div_out(term, mean, deviation).mul_(step.lr / correction(step.beta1, step)));
  }
  if (tensors.weight.scalar_type() != at::kFloat) tensors.weight.copy_(tensors.main);
}

}  // namespace

void adamw(const AdamWTensors& tensors, const AdamWStep& step) {
  for (const Tensor& output : {tensors.weight, tensors.main, tensors.exp_avg, tensors.exp_avg_sq}) {
    mark_written(output);
  }
  if (!runs_on_gpu(tensors.main)) return adamw_reference(tensors, step);
  const bool grad_is_fp32 = tensors.grad.scalar_type() == at::kFloat;
  cuda::adamw(
      launch_for("adamw", {tensors.weight, grad_is_fp32 ? Tensor() : tensors.grad}),
      {.main = tensors.main.data_ptr<float>(),
       .exp_avg = tensors.exp_avg.data_ptr<float>(),
       .exp_avg_sq = tensors.exp_avg_sq.data_ptr<float>(),
       .grad = tensors.grad.const_data_ptr(),
       .grad_is_fp32 = grad_is_fp32,
       .weight = tensors.weight.scalar_type() == at::kFloat ? nullptr : tensors.weight.data_ptr(),
       .count = tensors.main.numel(),
       .grad_scale = static_cast<float>(step.grad_scale),
       .decay = static_cast<float>(1 - step.lr * step.weight_decay),
       .mean_rate = static_cast<float>(1 - step.beta1),
       .square_rate = static_cast<float>(1 - step.beta2),
       .step_size = static_cast<float>(step.lr / correction(step.beta1, step)),
       .inverse_sqrt_correction = static_cast<float>(1 / std::sqrt(correction(step.beta2, step))),
       .eps = static_cast<float>(step.eps)});
}

Tensor squared_norm(const Tensor& flat) {
  // Short rows in fp32 and their total in fp64: one long fp32 sum loses digits on the CPU.
  constexpr int64_t kRow = 4096;
  const int64_t whole = flat.numel() / kRow * kRow;
  const auto of_rows = [](const Tensor& rows) {
    return at::linalg_vector_norm(rows, 2, -1, false, at::kFloat).to(at::kDouble).square().sum();
  };
  return of_rows(flat.slice(0, 0, whole).view({-1, kRow})) + of_rows(flat.slice(0, whole));
}

}  // namespace ebb
