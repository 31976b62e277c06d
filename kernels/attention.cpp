// The only file that calls LibTorch's private flash attention functions.
#include "kernels/attention.h"

#include <cmath>
#include <limits>

namespace ebb {
namespace {

bool uses_flash(const Tensor& qkv) {
  return qkv.is_cuda() && qkv.scalar_type() != at::kFloat && qkv.size(2) % 8 == 0 &&
         qkv.size(2) <= 256;
}

/// Told that the longest sequence is one token, flash attention takes a path meant for decoding.
int64_t flash_length(const Boundaries& boundaries) {
  return std::max<int64_t>(boundaries.longest, 2);
}

std::optional<int64_t> window_left(const AttentionRule& rule) {
  return rule.window > 0 ? std::optional(rule.window - 1) : std::nullopt;
}

std::optional<int64_t> window_right(const AttentionRule& rule) {
  return rule.window > 0 ? std::optional<int64_t>(0) : std::nullopt;
}

/// Flash attention's backward pass adds with atomics unless LibTorch's global switch is on.
class DeterministicScope {
 public:
  DeterministicScope() {
    context_.setDeterministicAlgorithms(true, /*warn_only=*/false);
    context_.setDeterministicFillUninitializedMemory(false);
  }
  ~DeterministicScope() {
    context_.setDeterministicAlgorithms(was_on_, warned_only_);
    context_.setDeterministicFillUninitializedMemory(filled_);
  }

 private:
  at::Context& context_ = at::globalContext();
  bool was_on_ = context_.deterministicAlgorithms();
  bool warned_only_ = context_.deterministicAlgorithmsWarnOnly();
  bool filled_ = context_.deterministicFillUninitializedMemory();
};

/// [tokens, heads, size] as fp32 [kv_heads, heads of each, tokens, size].
Tensor grouped(const Tensor& heads, const AttentionRule& rule) {
  return heads.to(at::kFloat).transpose(0, 1).unflatten(0, {rule.kv_heads, -1});
}

Tensor ungrouped(const Tensor& heads) { return heads.flatten(0, 1).transpose(0, 1); }

/// One sequence's attention in plain fp32.
struct Reference {
  Reference(const Tensor& qkv, const AttentionRule& rule)
      : scale(1 / std::sqrt(qkv.size(2))),
        queries(grouped(rule.queries(qkv), rule)),
        keys(grouped(rule.keys(qkv), rule)),
        values(grouped(rule.values(qkv), rule)) {
    const Tensor scores = queries.matmul(keys.mT()).mul_(scale);
    if (rule.causal) {
      Tensor seen = at::ones({qkv.size(0), qkv.size(0)}, qkv.options().dtype(at::kBool)).tril();
      if (rule.window > 0) seen = seen.triu(1 - rule.window);
      scores.masked_fill_(~seen, -std::numeric_limits<float>::infinity());
    }
    shares = scores.softmax(-1);
  }

  Tensor forward() const { return ungrouped(shares.matmul(values)); }

  Tensor backward(const Tensor& grad) const {
    const Tensor grad_shares = grad.matmul(values.mT());
    const Tensor grad_scores =
        (grad_shares - (grad_shares * shares).sum(-1, true)) * shares * scale;
    return at::cat({ungrouped(grad_scores.matmul(keys)),
                    ungrouped(grad_scores.mT().matmul(queries).sum(1, true)),
                    ungrouped(shares.mT().matmul(grad).sum(1, true))},
                   1);
  }

  double scale;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor shares;
};

Tensor sequence_of(const Tensor& packed, const Boundaries& boundaries, size_t index) {
  return packed.slice(0, boundaries.offsets[index], boundaries.offsets[index + 1]);
}

}  // namespace

Boundaries::Boundaries(const std::vector<int64_t>& lengths, at::Device device) : offsets{0} {
  for (const int64_t length : lengths) {
    offsets.push_back(static_cast<int32_t>(offsets.back() + length));
    longest = std::max(longest, length);
  }
  device_offsets = upload(offsets, device);
}

Attended attend_packed(const Tensor& qkv, const Boundaries& boundaries, const AttentionRule& rule) {
  if (uses_flash(qkv)) {
    const auto [out, log_sum, rng_state, unused, debug_mask] = at::_flash_attention_forward(
        rule.queries(qkv), rule.keys(qkv), rule.values(qkv), boundaries.device_offsets,
        boundaries.device_offsets, flash_length(boundaries), flash_length(boundaries),
        /*dropout_p=*/0, rule.causal, /*return_debug_mask=*/false,
        /*scale=*/std::optional<double>(), window_left(rule), window_right(rule));
    return {out, {log_sum, rng_state, unused}};
  }
  const Tensor out = at::empty({qkv.size(0), rule.heads, qkv.size(2)}, qkv.options());
  for (size_t i = 0; i + 1 < boundaries.offsets.size(); ++i) {
    sequence_of(out, boundaries, i)
        .copy_(Reference(sequence_of(qkv, boundaries, i), rule).forward());
  }
  return {out, {}};
}

Tensor attend_packed_backward(const Tensor& grad, const Tensor& qkv, const Attended& attended,
                              const Boundaries& boundaries, const AttentionRule& rule) {
  if (uses_flash(qkv)) {
    const DeterministicScope deterministic;
    const auto [queries, keys, values] = at::_flash_attention_backward(
        grad, rule.queries(qkv), rule.keys(qkv), rule.values(qkv), attended.out, attended.saved[0],
        boundaries.device_offsets, boundaries.device_offsets, flash_length(boundaries),
        flash_length(boundaries), /*dropout_p=*/0, rule.causal, attended.saved[1],
        attended.saved[2], /*scale=*/std::nullopt, window_left(rule), window_right(rule));
    return at::cat({queries, keys, values}, 1);
  }
  const Tensor result = at::empty_like(qkv);
  for (size_t i = 0; i + 1 < boundaries.offsets.size(); ++i) {
    const Reference reference(sequence_of(qkv, boundaries, i), rule);
    sequence_of(result, boundaries, i)
        .copy_(reference.backward(grouped(sequence_of(grad, boundaries, i), rule)));
  }
  return result;
}

}  // namespace ebb
