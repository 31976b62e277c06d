#include "kernels/adamw.h"

#include <array>
#include <cmath>

#include "kernels/compact_state.h"
#include "kernels/cuda/optimizer.h"
#include "kernels/launch.h"

namespace ebb {
namespace {

double correction(double beta, const AdamWStep& step) { return 1 - std::pow(beta, step.step); }

bool has_remainders(const AdamWTensors& tensors) {
  return tensors.main.defined() && tensors.main.scalar_type() == at::kShort;
}

void update_weights(const AdamWTensors& tensors, Range piece, const Tensor& change,
                    const AdamWStep& step) {
  const Tensor weight = part_of(tensors.weight, piece);
  const Tensor stored = part_of(tensors.main, piece);
  const Tensor main = has_remainders(tensors) ? detail::join_weights(weight, stored) : stored;
  main.mul_(1 - step.lr * step.weight_decay).sub_(change);
  if (has_remainders(tensors)) {
    const auto [rounded, remainders] = detail::split_weights(main);
    weight.copy_(rounded);
    stored.copy_(remainders);
  } else if (weight.scalar_type() != at::kFloat) {
    weight.copy_(main);
  }
}

/// Each operation rounds once. LibTorch's fused ones round the last few elements of a tensor
/// differently, which would make the result depend on where a streamed step cuts its pieces.
void adamw_reference(const AdamWTensors& tensors, const AdamWStep& step) {
  constexpr int64_t kCachedElements = int64_t{1} << 17;
  const int64_t count = tensors.weight.numel();
  const detail::StoredMoments all{tensors.exp_avg, tensors.exp_avg_sq, tensors.moment_scales,
                                  tensors.block_phase};
  const bool in_place = step.writes_moments && all.exp_avg.scalar_type() == at::kFloat;
  const Tensor scratch = at::empty({2, std::min(kCachedElements, count)}, at::kFloat);
  for (int64_t begin = -all.phase; begin < count; begin += kCachedElements) {
    const Range piece = Range{begin, begin + kCachedElements}.intersect({0, count});
    const detail::StoredMoments stored = all.part(piece);
    auto [mean, square] = detail::decode_moments(stored);
    if (!in_place) std::tie(mean, square) = std::pair(mean.clone(), square.clone());
    Tensor grad = scratch[0].slice(0, 0, piece.size());
    Tensor term = scratch[1].slice(0, 0, piece.size());
    grad.copy_(part_of(tensors.grad, piece)).mul_(step.grad_scale);
    mean.mul_(step.beta1).add_(term.copy_(grad).mul_(1 - step.beta1));
    square.mul_(step.beta2).add_(grad.mul_(grad).mul_(1 - step.beta2));
    if (step.writes_weights) {
      at::sqrt_out(grad, square).mul_(1 / std::sqrt(correction(step.beta2, step))).add_(step.eps);
      at::div_out(term, mean, grad).mul_(step.lr / correction(step.beta1, step));
      update_weights(tensors, piece, term, step);
    }
    if (in_place || !step.writes_moments) continue;
    stored.copy_from(
        detail::encode_moments(mean, square, stored, part_of(tensors.weight, piece), step.step));
  }
}

template <typename T>
T* address_as(const Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.data_ptr()) : nullptr;
}

}  // namespace

void adamw(const AdamWTensors& tensors, const AdamWStep& step) {
  if (step.writes_weights)
    std::ranges::for_each(std::array{tensors.weight, tensors.main}, mark_written);
  if (step.writes_moments) {
    std::ranges::for_each(std::array{tensors.exp_avg, tensors.exp_avg_sq}, mark_written);
  }
  if (!runs_on_gpu(tensors.weight)) return adamw_reference(tensors, step);
  using Form = cuda::detail::MomentForm;
  const bool grad_is_fp32 = tensors.grad.scalar_type() == at::kFloat;
  const bool has_codes = tensors.moment_scales.defined();
  cuda::detail::CompactAdamWArgs args{
      {.main = has_remainders(tensors) ? nullptr : address_as<float>(tensors.main),
       .exp_avg = address_as<float>(tensors.exp_avg),
       .exp_avg_sq = address_as<float>(tensors.exp_avg_sq),
       .grad = tensors.grad.const_data_ptr(),
       .grad_is_fp32 = grad_is_fp32,
       .weight = tensors.weight.scalar_type() == at::kFloat ? nullptr : tensors.weight.data_ptr(),
       .count = tensors.weight.numel(),
       .grad_scale = static_cast<float>(step.grad_scale),
       .decay = static_cast<float>(1 - step.lr * step.weight_decay),
       .mean_rate = static_cast<float>(1 - step.beta1),
       .square_rate = static_cast<float>(1 - step.beta2),
       .step_size = static_cast<float>(step.lr / correction(step.beta1, step)),
       .inverse_sqrt_correction = static_cast<float>(1 / std::sqrt(correction(step.beta2, step))),
       .eps = static_cast<float>(step.eps)}};
  args.remainders = has_remainders(tensors) ? address_as<int16_t>(tensors.main) : nullptr;
  args.form = has_codes                                     ? Form::kCodes
              : tensors.exp_avg.scalar_type() == at::kFloat ? Form::kFloat32
                                                            : Form::kBFloat16;
  args.scales = address_as<uint32_t>(tensors.moment_scales);
  args.phase = has_codes ? static_cast<int>(tensors.block_phase) : 0;
  args.step = step.step;
  args.writes_weights = step.writes_weights;
  args.writes_moments = step.writes_moments;
  cuda::detail::compact_adamw(
      launch_for("adamw", {tensors.weight, grad_is_fp32 ? Tensor() : tensors.grad}), args);
}

// Short rows are summed in fp32 and their total in fp64, as one long fp32 sum would lose digits.
Tensor squared_norm(const Tensor& flat) {
  return detail::sum_of_squares(detail::row_norms(flat), flat.numel());
}

Tensor detail::row_norms(const Tensor& flat) {
  if (runs_on_gpu(flat)) {
    Tensor norms = at::empty({divide_up(flat.numel(), kNormRow)}, flat.options().dtype(at::kFloat));
    cuda::detail::row_norms(launch_for("row_norms", {flat}), flat.const_data_ptr(), flat.numel(),
                            kNormRow, norms.data_ptr<float>());
    return norms;
  }
  const int64_t whole = flat.numel() / kNormRow * kNormRow;
  const auto of_rows = [](const Tensor& rows) {
    return at::linalg_vector_norm(rows, 2, -1, false, at::kFloat);
  };
  Tensor norms = of_rows(flat.slice(0, 0, whole).view({-1, kNormRow}));
  return whole == flat.numel() ? norms : at::cat({norms, of_rows(flat.slice(0, whole)).view(1)});
}

Tensor detail::sum_of_squares(const Tensor& row_norms, int64_t elements) {
  const Tensor squares = row_norms.to(at::kDouble).square();
  const int64_t whole = elements / kNormRow;
  return squares.slice(0, 0, whole).sum() + squares.slice(0, whole).sum();
}

}  // namespace ebb
