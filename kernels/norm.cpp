#include "kernels/norm.h"

#include "kernels/launch.h"

namespace ebb {
namespace {

/// Enough to fill a large GPU, and few enough that their partial sums cost little.
constexpr int64_t kBackwardBlocks = 1024;

struct Standardized {
  Tensor values;
  Tensor inverse_deviation;
};

Standardized standardize(const Tensor& rows, NormRule rule) {
  Tensor x = rows.to(at::kFloat);
  if (rule.centered) x = x - x.mean(1, true);
  const Tensor inverse_deviation = x.square().mean(1, true).add_(rule.eps).rsqrt_();
  return {x * inverse_deviation, inverse_deviation};
}

Tensor gain_of(const Tensor& weight, NormRule rule) {
  return rule.unit_offset ? weight.to(at::kFloat) + 1 : weight;
}

Residual add_reference(const Tensor& x, const Residual& residual) {
  if (!residual.rounded.defined()) return {x};
  const Tensor update =
      residual.remainder.defined() ? x.to(at::kFloat) + residual.remainder : x.to(at::kFloat);
  const Tensor exact = update + residual.rounded;
  if (x.scalar_type() == at::kFloat) return {exact};
  const Tensor rounded = exact.to(x.scalar_type());
  return {rounded, (exact - rounded).to(x.scalar_type())};
}

NormGrads backward_reference(const Tensor& grad_normed, const Tensor& grad_sum, const Tensor& sum,
                             const Tensor& weight, NormRule rule) {
  const auto [x, inverse_deviation] = standardize(sum, rule);
  const Tensor grad = grad_normed.to(at::kFloat);
  const Tensor scaled = grad * gain_of(weight, rule);
  Tensor input = scaled - x * (scaled * x).mean(1, true);
  if (rule.centered) input -= scaled.mean(1, true);
  input *= inverse_deviation;
  if (grad_sum.defined()) input += grad_sum;
  return {input.to(sum.scalar_type()), (grad * x).sum(0), rule.centered ? grad.sum(0) : Tensor()};
}

cuda::NormShape shape_of(const Tensor& rows, NormRule rule) {
  return {rows.size(0), static_cast<int>(rows.size(1)), rule.centered, static_cast<float>(rule.eps),
          rule.unit_offset ? 1.0F : 0.0F};
}

}  // namespace

Normed add_norm(const Tensor& x, const Residual& residual, const Tensor& weight, const Tensor& bias,
                NormRule rule) {
  return add_norm(x, residual, weight, bias, rule, /*quantized=*/nullptr);
}

Normed add_norm(const Tensor& x, const Residual& residual, const Tensor& weight, const Tensor& bias,
                NormRule rule, detail::Fp8Rows* quantized) {
  if (!runs_on_gpu(x)) {
    const Residual sum = add_reference(x, residual);
    Tensor normed = standardize(sum.rounded, rule).values.mul_(gain_of(weight, rule));
    if (bias.defined()) normed += bias;
    normed = normed.to(x.scalar_type());
    if (quantized != nullptr) *quantized = detail::quantize_rows(normed);
    return {normed, sum};
  }
  const bool adds = residual.rounded.defined();
  const Residual sum{adds ? at::empty_like(x) : x,
                     adds && x.scalar_type() != at::kFloat ? at::empty_like(x) : Tensor()};
  const Tensor normed = at::empty_like(x);
  if (quantized != nullptr) *quantized = detail::Fp8Rows::empty(x.sizes(), x.device());
  cuda::add_norm(launch_for("add_norm", {x, residual.rounded, residual.remainder, weight, bias}),
                 shape_of(x, rule),
                 {.x = address_of(x),
                  .residual = address_of(residual.rounded),
                  .remainder = address_of(residual.remainder),
                  .weight = address_of(weight),
                  .bias = address_of(bias),
                  .normed = normed.data_ptr(),
                  .sum = sum.rounded.data_ptr(),
                  .sum_remainder = sum.remainder.defined() ? sum.remainder.data_ptr() : nullptr,
                  .codes = quantized != nullptr ? quantized->codes.data_ptr<uint8_t>() : nullptr,
                  .scales = quantized != nullptr ? quantized->scales.data_ptr<float>() : nullptr});
  return {normed, sum};
}

NormGrads add_norm_backward(const Tensor& grad_normed, const Tensor& grad_sum, const Tensor& sum,
                            const Tensor& weight, NormRule rule) {
  if (!runs_on_gpu(sum)) return backward_reference(grad_normed, grad_sum, sum, weight, rule);
  const int64_t blocks = std::min(sum.size(0), kBackwardBlocks);
  const Tensor input = at::empty_like(sum);
  const Tensor partials =
      at::empty({blocks, rule.centered ? 2 : 1, sum.size(1)}, sum.options().dtype(at::kFloat));
  cuda::add_norm_backward(launch_for("add_norm_backward", {sum, grad_normed, grad_sum, weight}),
                          shape_of(sum, rule), address_of(grad_normed), address_of(grad_sum),
                          address_of(sum), address_of(weight), input.data_ptr(),
                          partials.data_ptr<float>(), static_cast<int>(blocks));
  const Tensor totals = partials.sum(0);
  return {input, totals[0], rule.centered ? totals[1] : Tensor()};
}

}  // namespace ebb
