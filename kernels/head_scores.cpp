#include "kernels/head_scores.h"

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "kernels/hopper_products.h"
#include "kernels/launch.h"

namespace ebb::detail {

namespace {

namespace hopper = cuda::detail;

constexpr int64_t kTileFloats = 4;

}  // namespace

Tensor soft_capped(const Tensor& logits, double cap) {
  return cap == 0 ? logits : logits.div_(cap).tanh_().mul_(cap);
}

double HeadScores::logit_bytes(at::ScalarType dtype, bool fused) {
  if (fused) return 2 + static_cast<double>(kTileFloats * sizeof(float)) / hopper::kTileColumns;
  return dtype == at::kFloat ? 4 : 6;  // The logits, and their gradient in 16 bits.
}

bool HeadScores::is_fused(const Tensor& hidden, const Tensor& weight) {
  const auto matmul = hopper_matmul({{{hidden, weight}}});
  return matmul && !matmul->transposed;
}

HeadScores::HeadScores(const SplitSoftmax& softmax, const Tensor& hidden, const Tensor& weight,
                       const Tensor& targets, SoftmaxRule rule, bool for_backward, double cap)
    : tokens_(softmax.own_tokens(weight.size(0), rule)),
      rule_(SplitSoftmax::own_rule(tokens_, rule)),
      dtype_(weight.scalar_type()) {
  targets_ = tokens_.begin == 0 ? targets.contiguous() : targets - tokens_.begin;
  scores_ = softmax.score(tokens_, targets, [&](const Tensor& own_targets) {
    if (cap == 0 && is_fused(hidden, weight)) {
      return score_fused(hidden, weight, own_targets, for_backward);
    }
    logits_ = soft_capped(compute_in_fp32({{{hidden, weight}}}), cap);
    if (cap != 0 && for_backward) slopes_ = logits_.square().div_(-cap * cap).add_(1);
    return score_tokens(logits_, own_targets, rule_);
  });
}

TokenScores HeadScores::score_fused(const Tensor& hidden, const Tensor& weight,
                                    const Tensor& own_targets, bool for_backward) {
  rule_.shape_of(weight.t());  // It checks the rule.
  const int64_t rows = hidden.size(0);
  const at::TensorOptions floats = hidden.options().dtype(at::kFloat);
  tiles_ =
      at::empty({rows, divide_up(rule_.vocab_size, hopper::kTileColumns), kTileFloats}, floats);
  if (for_backward) {
    logits_ = at::empty({rows, weight.size(0)}, hidden.options());
    target_logits_ = at::empty({rows}, floats);
  }
  hopper::Matmul matmul = *hopper_matmul({{{hidden, weight}}});
  matmul.terms[0].weight.rows = rule_.vocab_size;
  TokenScores own{at::empty({rows}, floats), at::empty({rows}, floats), at::empty({rows}, floats)};
  const Tensor dense_targets = own_targets.contiguous();
  hopper::score_head(cuda::current_stream(), matmul, fused_args(dense_targets),
                     own.logprob.data_ptr<float>(), own.entropy.data_ptr<float>(),
                     own.log_sum.data_ptr<float>());
  return own;
}

hopper::HeadArgs HeadScores::fused_args(const Tensor& targets) const {
  const bool keeps = logits_.defined();
  return {.rows = targets.size(0),
          .width = keeps ? static_cast<int>(logits_.size(1)) : 0,
          .vocab_size = static_cast<int>(rule_.vocab_size),
          .inverse_temperature = static_cast<float>(1 / rule_.temperature),
          .targets = targets.const_data_ptr<int64_t>(),
          .tiles = tiles_.data_ptr<float>(),
          .shares = keeps ? logits_.data_ptr() : nullptr,
          .target_logits = keeps ? target_logits_.data_ptr<float>() : nullptr};
}

Tensor HeadScores::Grad::scaled(const Tensor& rows) const {
  if (!row_factors.defined()) return rows;
  Tensor out = at::empty_like(rows);
  return at::mul_out(out, rows, row_factors.unsqueeze(1));
}

HeadScores::Grad HeadScores::backward(const Tensor& grad_logprob, const Tensor& grad_entropy) {
  require(logits_.defined(), "HeadScores: there are no logits for a backward pass");
  const auto dense = [&](const Tensor& grad) {
    return grad.defined() ? grad.contiguous() : at::zeros_like(scores_.logprob);
  };
  const Tensor of_logprob = dense(grad_logprob);
  const Tensor of_entropy = dense(grad_entropy);
  Tensor row_factors;
  if (tokens_.size() == 0) {
    logits_.zero_();
  } else if (tiles_.defined()) {
    if (!grad_entropy.defined()) row_factors = at::empty_like(of_logprob);
    hopper::score_head_backward(
        launch_for("score_head_backward", {of_logprob, of_entropy}).stream, fused_args(targets_),
        {.logprob = scores_.logprob.const_data_ptr<float>(),
         .entropy = scores_.entropy.const_data_ptr<float>(),
         .log_sum = scores_.log_sum.const_data_ptr<float>(),
         .grad_logprob = of_logprob.const_data_ptr<float>(),
         .grad_entropy = grad_entropy.defined() ? of_entropy.const_data_ptr<float>() : nullptr,
         .row_factors = grad_entropy.defined() ? nullptr : row_factors.data_ptr<float>()});
  } else {
    score_tokens_backward(logits_, targets_, rule_, scores_, of_logprob, of_entropy);
    if (slopes_.defined()) logits_.mul_(std::exchange(slopes_, {}));
  }
  return {std::exchange(logits_, {}).to(dtype_), row_factors};
}

}  // namespace ebb::detail
