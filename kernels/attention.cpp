// The only file that calls LibTorch's private flash attention functions.
#include "kernels/attention.h"

#include <numbers>

#include "kernels/hopper_attention.h"
#include "kernels/invariant_attention.h"
#include "kernels/launch.h"
#include "kernels/reference_attention.h"

namespace ebb {
namespace {

bool uses_flash(const Tensor& qkv) {
  return qkv.is_cuda() && qkv.scalar_type() != at::kFloat && qkv.size(2) % 8 == 0 &&
         qkv.size(2) <= 256;
}

/// Told that the longest sequence is one token, flash attention takes a path meant for decoding.
int64_t flash_length(const Segments& segments) { return std::max<int64_t>(segments.longest, 2); }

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

/// The keys and the values that the segments attend to.
Tensor contexts_of(const Tensor& qkv, const Boundaries& boundaries, const AttentionRule& rule) {
  const Tensor both = rule.keys_and_values(qkv);
  return boundaries.contexts ? both.index_select(0, boundaries.contexts->tokens) : both;
}

/// `grads` is those of the queries, and of the contexts' keys and values.
Tensor join_grads(const std::vector<Tensor>& grads, const Boundaries& boundaries,
                  const AttentionRule& rule) {
  if (!boundaries.contexts) return at::cat(grads, 1);
  const Tensor& queries = grads[0];
  const int64_t head_size = queries.size(2);
  Tensor joined =
      at::empty({queries.size(0), rule.heads + 2 * rule.kv_heads, head_size}, queries.options());
  const std::vector<Tensor> dense = {queries.contiguous(), grads[1].contiguous(),
                                     grads[2].contiguous()};
  cuda::join_grads(launch_for("join_grads", {dense[0], dense[1], dense[2]}),
                   {.tokens = queries.size(0),
                    .query_width = static_cast<int>(rule.heads * head_size),
                    .kv_width = static_cast<int>(rule.kv_heads * head_size),
                    .queries = address_of(dense[0]),
                    .keys = address_of(dense[1]),
                    .values = address_of(dense[2]),
                    .copies = boundaries.contexts->copies.const_data_ptr<int64_t>(),
                    .copy_offsets = boundaries.contexts->copy_offsets.const_data_ptr<int64_t>(),
                    .out = joined.data_ptr()});
  return joined;
}

/// A kernel's result, corrected for the sinks' share of each softmax. The corrected log-sums make
/// its backward pass right as it is. `per_nat` is their unit. The shares are saved last.
Attended with_sinks(Attended attended, const AttentionRule& rule, double per_nat) {
  if (!rule.sinks.defined()) return attended;
  const Tensor& log_sums = attended.saved[0];
  const Tensor margin = rule.sinks.unsqueeze(1) - log_sums / per_nat;
  attended.out.mul_((-margin).sigmoid_().t().unsqueeze(2));
  log_sums.add_(at::softplus(margin), per_nat);
  attended.saved.push_back(margin.sigmoid());
  return attended;
}

/// It saves what the backward pass would have got from its own forward pass.
Attended attend_invariantly(const Tensor& qkv, const Boundaries& boundaries,
                            const AttentionRule& rule) {
  auto& attention = boundaries.invariant_attention;
  if (!attention) attention = std::make_shared<detail::InvariantAttention>(boundaries);
  const auto [out, log_sums] = attention->attend(qkv, rule.keys_and_values(qkv), rule);
  Attended attended{out, {log_sums}};
  if (!detail::suits_hopper_attention(qkv)) {
    // Without dropout, flash attention does not read the state of its random numbers.
    const at::TensorOptions state = qkv.options().dtype(at::kUInt64);
    attended.saved = {log_sums * std::numbers::ln2, at::empty({2}, state), at::empty({}, state)};
  }
  if (rule.sinks.defined()) {
    attended.saved.push_back((rule.sinks.unsqueeze(1) - log_sums * std::numbers::ln2).exp_());
  }
  return attended;
}

}  // namespace

Attended attend_packed(const Tensor& qkv, const Boundaries& boundaries, const AttentionRule& rule) {
  if (rule.batch_invariant) return attend_invariantly(qkv, boundaries, rule);
  if (detail::suits_hopper_attention(qkv)) {
    return with_sinks(detail::attend_on_hopper(qkv, boundaries, rule), rule, std::numbers::log2e);
  }
  if (!uses_flash(qkv)) return detail::attend_by_reference(qkv, boundaries, rule);
  return attend_segments(qkv, boundaries, contexts_of(qkv, boundaries, rule), boundaries.keys(),
                         rule);
}

Attended attend_segments(const Tensor& qkv, const Segments& queries, const Tensor& keys_and_values,
                         const Segments& keys, const AttentionRule& rule) {
  if (!uses_flash(qkv)) {
    return detail::attend_by_reference(
        qkv, queries, [&](size_t segment) { return keys.of(keys_and_values, segment); }, rule);
  }
  const std::vector<Tensor> contexts = keys_and_values.chunk(2, 1);
  const auto [out, log_sum, rng_state, unused, debug_mask] = at::_flash_attention_forward(
      rule.queries(qkv), contexts[0], contexts[1], queries.device_offsets, keys.device_offsets,
      flash_length(queries), flash_length(keys),
      /*dropout_p=*/0, rule.causal, /*return_debug_mask=*/false,
      /*scale=*/std::optional<double>(), window_left(rule), window_right(rule));
  return with_sinks({out, {log_sum, rng_state, unused}}, rule, 1);
}

Tensor attend_packed_backward(const Tensor& grad, const Tensor& qkv, const Attended& attended,
                              const Boundaries& boundaries, const AttentionRule& rule) {
  if (rule.sink_grads.defined()) {
    const Tensor along_output = (grad * attended.out).sum(2, false, at::kFloat);
    rule.sink_grads.copy_(-(attended.saved.back() * along_output.t()).sum(1));
  }
  if (detail::suits_hopper_attention(qkv)) {
    return detail::attend_on_hopper_backward(grad, qkv, attended, boundaries, rule);
  }
  if (!uses_flash(qkv)) return detail::attend_by_reference_backward(grad, qkv, boundaries, rule);
  const std::vector<Tensor> contexts = contexts_of(qkv, boundaries, rule).chunk(2, 1);
  const DeterministicScope deterministic;
  const auto [queries, keys, values] = at::_flash_attention_backward(
      grad, rule.queries(qkv), contexts[0], contexts[1], attended.out, attended.saved[0],
      boundaries.device_offsets, boundaries.keys().device_offsets, flash_length(boundaries),
      flash_length(boundaries.keys()), /*dropout_p=*/0, rule.causal, attended.saved[1],
      attended.saved[2], /*scale=*/std::nullopt, window_left(rule), window_right(rule));
  return join_grads({queries, keys, values}, boundaries, rule);
}

}  // namespace ebb
