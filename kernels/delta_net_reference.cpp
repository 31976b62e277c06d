#include "kernels/delta_net_reference.h"

#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <limits>

#include "kernels/cuda/delta_net.h"

namespace ebb::detail {
namespace {

using cuda::detail::kDeltaChunkTokens;

/// Some tokens' inputs to the delta rule. Each is [tokens, value_heads, size], where a gate's size
/// is 1.
struct Heads {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor log_decay;
  Tensor beta;
};

/// `sums` is the convolution's output.
Heads heads_of(const Tensor& sums, const Tensor& input, const DeltaNetWeights& weights,
               const DeltaNetRule& rule) {
  const auto parts =
      at::silu(sums).split_with_sizes({rule.key_width(), rule.key_width(), rule.value_width()}, 1);
  const auto with_length = [&](const Tensor& flat, double length) {
    const Tensor heads = flat.unflatten(1, {rule.key_heads, 1, rule.key_size});
    return (heads * ((heads.square().sum(3, true) + 1e-6).rsqrt() * length))
        .expand({-1, -1, rule.value_heads / rule.key_heads, -1})
        .flatten(1, 2);
  };
  return {with_length(parts[0], 1 / std::sqrt(rule.key_size)), with_length(parts[1], 1),
          parts[2].unflatten(1, {rule.value_heads, rule.value_size}),
          delta_log_decay(input, weights, rule).unsqueeze(2),
          rule.beta_logits(input).to(at::kFloat).sigmoid().unsqueeze(2)};
}

Tensor gated_norm(const Tensor& heads, const Tensor& input, const DeltaNetWeights& weights,
                  const DeltaNetRule& rule) {
  const Tensor normed = heads * (heads.square().mean(2, true) + rule.eps).rsqrt() * weights.norm;
  return normed.flatten(1) * at::silu(rule.gates(input).to(at::kFloat));
}

/// One chunk, by the formulas of cuda/delta_net/chunk_tiles.cuh. Its heads come before its tokens.
Tensor advance_by_chunk(const Heads& chunk, Tensor& state) {
  const int64_t tokens = chunk.keys.size(1);
  const Tensor later = at::ones({tokens, tokens}, state.options().dtype(at::kBool)).triu(1);
  // The sums may be large, and their differences small.
  const Tensor sums = chunk.log_decay.cumsum(1, at::kDouble);
  const auto decay_of = [](const Tensor& log_decay) { return log_decay.to(at::kFloat).exp(); };
  const Tensor from_start = decay_of(sums);
  const Tensor whole = sums.narrow(1, -1, 1);
  const Tensor decays =
      decay_of((sums - sums.mT()).masked_fill(later, -std::numeric_limits<double>::infinity()));
  const Tensor errors = chunk.beta * (chunk.values - from_start * chunk.keys.bmm(state.mT()));
  const Tensor updates =
      at::linalg_solve_triangular(chunk.beta * chunk.keys.bmm(chunk.keys.mT()) * decays, errors,
                                  /*upper=*/false, /*left=*/true, /*unitriangular=*/true);
  Tensor output = from_start * chunk.queries.bmm(state.mT()) +
                  (chunk.queries.bmm(chunk.keys.mT()) * decays).bmm(updates);
  state = state * decay_of(whole) + (updates * decay_of(whole - sums)).mT().bmm(chunk.keys);
  return output;
}

/// One segment. It replaces `state` and `history` with what they are after it.
Tensor advance_by_segment(const Tensor& input, const DeltaNetWeights& weights,
                          const DeltaNetRule& rule, Tensor& state, Tensor& history) {
  std::vector<Tensor> outputs;
  for (const Tensor& part : input.split(kDeltaChunkTokens)) {
    const int64_t tokens = part.size(0);
    const Tensor window = at::cat({history, rule.convolved(part).to(at::kFloat)});
    history = window.narrow(0, tokens, rule.history);
    const Tensor sums = (window.unfold(0, rule.history + 1, 1) * weights.convolution).sum(2);
    Heads heads = heads_of(sums, part, weights, rule);
    for (Tensor* each :
         {&heads.queries, &heads.keys, &heads.values, &heads.log_decay, &heads.beta}) {
      *each = each->transpose(0, 1);
    }
    const Tensor output = advance_by_chunk(heads, state).transpose(0, 1);
    outputs.push_back(gated_norm(output, part, weights, rule).to(input.scalar_type()));
  }
  return at::cat(outputs);
}

Tensor run_packed(const Tensor& input, const DeltaNetWeights& weights, const DeltaNetRule& rule,
                  const DeltaSegments& segments, const RecurrentState& cache) {
  const at::TensorOptions floats = input.options().dtype(at::kFloat);
  const std::vector<Tensor> inputs = input.split_with_sizes(segments.lengths);
  std::map<int64_t, std::pair<Tensor, Tensor>> after = {
      {kNoPrefix,
       {at::zeros({rule.value_heads, rule.value_size, rule.key_size}, floats),
        at::zeros({rule.history, rule.channels()}, floats)}}};
  std::vector<Tensor> outputs;
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    auto [state, history] = after.at(segments.prefixes[i]);
    const Tensor slot = segments.slots.defined() ? segments.slots.narrow(0, i, 1) : Tensor();
    if (slot.defined()) {
      state = cache.matrices.index_select(0, slot)[0];
      history = cache.histories.index_select(0, slot)[0].to(at::kFloat);
    }
    outputs.push_back(advance_by_segment(inputs[i], weights, rule, state, history));
    if (slot.defined()) {
      cache.matrices.index_copy_(0, slot, state.unsqueeze(0));
      cache.histories.index_copy_(0, slot, history.unsqueeze(0).to(input.scalar_type()));
    } else if (std::ranges::count(segments.prefixes, i) > 0) {
      after[i] = {state, history};
    }
  }
  return at::cat(outputs);
}

Tensor run_step(const Tensor& input, const DeltaNetWeights& weights, const DeltaNetRule& rule,
                const RecurrentState& cache, const Tensor& slots) {
  const Tensor window =
      at::cat({cache.histories.index_select(0, slots), rule.convolved(input).unsqueeze(1)}, 1);
  cache.histories.index_copy_(0, slots, window.narrow(1, 1, rule.history));
  const Heads heads =
      heads_of((window.to(at::kFloat) * weights.convolution.t()).sum(1), input, weights, rule);
  const Tensor state =
      cache.matrices.index_select(0, slots).mul_(heads.log_decay.exp().unsqueeze(3));
  const auto read = [&](const Tensor& keys) { return (state * keys.unsqueeze(2)).sum(3); };
  state.addcmul_((heads.beta * (heads.values - read(heads.keys))).unsqueeze(3),
                 heads.keys.unsqueeze(2));
  cache.matrices.index_copy_(0, slots, state);
  // The scratch slot may hold anything, NaN too.
  return gated_norm(read(heads.queries), input, weights, rule)
      .masked_fill_((slots == RecurrentState::kScratchSlot).unsqueeze(1), 0)
      .to(input.scalar_type());
}

}  // namespace

Tensor delta_log_decay(const Tensor& input, const DeltaNetWeights& weights,
                       const DeltaNetRule& rule) {
  return at::softplus(rule.steps(input).to(at::kFloat) + weights.step_bias) *
         -weights.log_decay_rate.to(at::kFloat).exp();
}

Tensor delta_net_reference(const Tensor& input, const DeltaNetWeights& weights,
                           const DeltaNetRule& rule, const RecurrentContext& context) {
  if (context.segments) return run_packed(input, weights, rule, *context.segments, context.state);
  std::vector<Tensor> outputs;
  for (int64_t first = 0; first < input.size(0); first += kReferenceStepRows) {
    const auto own = [&](const Tensor& all) {
      return all.slice(0, first, first + kReferenceStepRows);
    };
    outputs.push_back(run_step(own(input), weights, rule, context.state, own(context.row_slots)));
  }
  return at::cat(outputs);
}

DeltaNetGrads delta_net_reference_backward(const Tensor& grad, const Tensor& input,
                                           const DeltaNetWeights& weights, const DeltaNetRule& rule,
                                           const DeltaSegments& segments) {
  const at::AutoGradMode with_grads(true);
  std::vector<Tensor> leaves = {input, weights.convolution, weights.log_decay_rate,
                                weights.step_bias, weights.norm};
  for (Tensor& leaf : leaves) leaf = leaf.to(at::kFloat).detach().requires_grad_();
  const Tensor output =
      run_packed(leaves[0], {leaves[1], leaves[2], leaves[3], leaves[4]}, rule, segments, {});
  const auto grads = torch::autograd::grad({output}, leaves, {grad.to(at::kFloat)});
  return {grads[0].to(input.scalar_type()), {grads[1], grads[2], grads[3], grads[4]}};
}

DeltaNetMemory delta_net_reference_memory(const DeltaNetRule& rule) {
  constexpr int64_t kFloatBytes = sizeof(float);
  const int64_t state = rule.value_width() * rule.key_size;
  const int64_t keys = rule.value_heads * rule.key_size;
  // What autograd keeps of a token. The forward pass holds as much for one chunk at a time.
  const int64_t kept = 3 * rule.input_width() + 3 * rule.channels() + 2 * keys +
                       12 * rule.value_width() + 6 * rule.value_heads * kDeltaChunkTokens +
                       state / kDeltaChunkTokens;
  return {.forward_per_token = 2 * rule.value_width() * kFloatBytes,
          .backward_per_token = kept * kFloatBytes,
          .per_segment = 3 * state * kFloatBytes};
}

}  // namespace ebb::detail
