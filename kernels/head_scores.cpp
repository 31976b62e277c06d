#include "kernels/head_scores.h"

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "kernels/hopper_products.h"
#include "kernels/launch.h"

namespace ebb::detail {

namespace {

namespace hopper = cuda::detail;

constexpr int64_t kTileFloats = 4;
constexpr int64_t kAlignedOutputs = 8;

/// The head's matmul for the ids that have a token.
hopper::Matmul matmul_of(const Tensor& hidden, const Tensor& weight, SoftmaxRule rule) {
  rule.shape_of(weight.t());  // It checks the rule.
  hopper::Matmul matmul = *hopper_matmul({{{hidden, weight}}});
  matmul.terms[0].weight.rows = rule.vocab_size;
  return matmul;
}

Tensor empty_tiles(const Tensor& hidden, SoftmaxRule rule) {
  return at::empty({hidden.size(0), divide_up(rule.vocab_size, hopper::kTileColumns), kTileFloats},
                   hidden.options().dtype(at::kFloat));
}

hopper::HeadArgs args_of(const Tensor& tiles, SoftmaxRule rule) {
  return {.rows = tiles.size(0),
          .vocab_size = static_cast<int>(rule.vocab_size),
          .inverse_temperature = static_cast<float>(1 / rule.temperature),
          .tiles = tiles.data_ptr<float>()};
}

TokenScores merge_tiles(const hopper::HeadArgs& args, at::Device device) {
  const auto column = [&] { return at::empty({args.rows}, at::device(device).dtype(at::kFloat)); };
  TokenScores scores{column(), column(), column()};
  hopper::merge_head_tiles(cuda::current_stream(), args, scores.logprob.data_ptr<float>(),
                           scores.entropy.data_ptr<float>(), scores.log_sum.data_ptr<float>());
  return scores;
}

}  // namespace

bool LanguageHead::is_computed_in_two(int64_t rows, bool batch_invariant) {
  return batch_invariant && rows > kAlignedOutputs && rows % kAlignedOutputs != 0;
}

Tensor LanguageHead::logits(const Tensor& hidden) const {
  const auto through = [&](const Tensor& rows) {
    return compute_in_fp32({.terms = {{hidden, rows}}, .batch_invariant = batch_invariant});
  };
  // The matmul pads a copy of weights that are not aligned, so only the last few rows go that way.
  const int64_t aligned = weight.size(0) / kAlignedOutputs * kAlignedOutputs;
  const Tensor plain =
      is_computed_in_two(weight.size(0), batch_invariant)
          ? at::cat({through(weight.slice(0, 0, aligned)), through(weight.slice(0, aligned))}, 1)
          : through(weight);
  return cap == 0 ? plain : plain.div_(cap).tanh_().mul_(cap);
}

bool LanguageHead::is_fused(const Tensor& hidden) const {
  const auto matmul = hopper_matmul({{{hidden, weight}}});
  return cap == 0 && matmul && !matmul->transposed;
}

Sampled sample_as_scored(const Tensor& hidden, const LanguageHead& head, const Tensor& keys,
                         const Tensor& positions, const SamplingRule& rule) {
  if (!head.is_fused(hidden)) {
    const Tensor logits = head.logits(hidden);
    const Tensor tokens = sample(logits, keys, positions, rule).tokens;
    return {tokens, score_tokens(logits, tokens, rule.softmax).logprob};
  }
  const Tensor tiles = empty_tiles(hidden, rule.softmax);
  const Tensor logits = at::empty({hidden.size(0), head.weight.size(0)}, tiles.options());
  hopper::HeadArgs args = args_of(tiles, rule.softmax);
  args.width = static_cast<int>(logits.size(1));
  args.logits = logits.data_ptr<float>();
  hopper::reduce_head_tiles(cuda::current_stream(), matmul_of(hidden, head.weight, rule.softmax),
                            args);
  const Tensor tokens = sample(logits, keys, positions, rule).tokens;
  args.targets = tokens.const_data_ptr<int64_t>();
  return {tokens, merge_tiles(args, hidden.device()).logprob};
}

double HeadScores::logit_bytes(at::ScalarType dtype, bool fused) {
  if (fused) return 2 + static_cast<double>(kTileFloats * sizeof(float)) / hopper::kTileColumns;
  return dtype == at::kFloat ? 4 : 6;  // The logits, and their gradient in 16 bits.
}

HeadScores::HeadScores(const SplitSoftmax& softmax, const Tensor& hidden, const LanguageHead& head,
                       const Tensor& targets, SoftmaxRule rule, bool for_backward)
    : tokens_(softmax.own_tokens(head.weight.size(0), rule)),
      rule_(SplitSoftmax::own_rule(tokens_, rule)),
      dtype_(head.weight.scalar_type()) {
  targets_ = tokens_.begin == 0 ? targets.contiguous() : targets - tokens_.begin;
  scores_ = softmax.score(tokens_, targets, [&](const Tensor& own_targets) {
    if (head.is_fused(hidden)) return score_fused(hidden, head.weight, own_targets, for_backward);
    logits_ = head.logits(hidden);
    if (head.cap != 0 && for_backward)
      slopes_ = logits_.square().div_(-head.cap * head.cap).add_(1);
    return score_tokens(logits_, own_targets, rule_);
  });
}

TokenScores HeadScores::score_fused(const Tensor& hidden, const Tensor& weight,
                                    const Tensor& own_targets, bool for_backward) {
  const hopper::Matmul matmul = matmul_of(hidden, weight, rule_);
  tiles_ = empty_tiles(hidden, rule_);
  if (for_backward) {
    logits_ = at::empty({hidden.size(0), weight.size(0)}, hidden.options());
    target_logits_ = at::empty({hidden.size(0)}, tiles_.options());
  }
  const Tensor dense_targets = own_targets.contiguous();
  hopper::reduce_head_tiles(cuda::current_stream(), matmul, fused_args(dense_targets));
  return merge_tiles(fused_args(dense_targets), hidden.device());
}

hopper::HeadArgs HeadScores::fused_args(const Tensor& targets) const {
  hopper::HeadArgs args = args_of(tiles_, rule_);
  args.targets = targets.const_data_ptr<int64_t>();
  if (!logits_.defined()) return args;
  args.width = static_cast<int>(logits_.size(1));
  args.shares = logits_.data_ptr();
  args.target_logits = target_logits_.data_ptr<float>();
  return args;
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
