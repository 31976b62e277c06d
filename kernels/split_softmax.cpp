#include "kernels/split_softmax.h"

namespace ebb {
namespace {

/// Below every real logit in any precision, yet finite.
constexpr float kNever = -6e4F;

/// Maps floats to integers from 0 to 2^32, in the same order.
Tensor ranks_of(const Tensor& logits) {
  const Tensor bits = (logits.to(at::kFloat) + 0.0).view(at::kInt).to(at::kLong);
  return at::where(bits < 0, -1 - bits, bits + (int64_t{1} << 31));
}

}  // namespace

Range SplitSoftmax::own_tokens(int64_t width, SoftmaxRule rule) const {
  if (group_.size() == 1) return {0, rule.vocab_size};
  return group_.shard(width * group_.size()).intersect({0, rule.vocab_size});
}

TokenScores SplitSoftmax::score(const Tensor& logits, const Tensor& targets,
                                SoftmaxRule rule) const {
  const Range tokens = own_tokens(logits.size(1), rule);
  return score(tokens, targets, [&](const Tensor& own_targets) {
    return score_tokens(logits, own_targets, own_rule(tokens, rule));
  });
}

TokenScores SplitSoftmax::score(
    Range tokens, const Tensor& targets,
    const std::function<TokenScores(const Tensor& targets)>& score_own) const {
  if (group_.size() == 1) return score_own(targets);
  const TokenScores own =
      score_own((targets - tokens.begin).clamp(0, std::max<int64_t>(tokens.size() - 1, 0)));
  const Tensor holds = (targets >= tokens.begin) & (targets < tokens.end);
  const Tensor all =
      group_.stack(at::stack({tokens.size() > 0 ? own.log_sum : at::full_like(own.log_sum, -1e30),
                              own.entropy, at::where(holds, own.logprob + own.log_sum, 0)}));
  const Tensor log_sum = all.select(1, 0).logsumexp(0);
  const Tensor log_shares = all.select(1, 0) - log_sum;
  return {.logprob = all.select(1, 2).sum(0) - log_sum,
          .entropy = (log_shares.exp() * (all.select(1, 1) - log_shares)).sum(0),
          .log_sum = log_sum};
}

void SplitSoftmax::score_backward(const Tensor& logits, const Tensor& targets, SoftmaxRule rule,
                                  const TokenScores& scores, const Tensor& grad_logprob,
                                  const Tensor& grad_entropy) const {
  const Range tokens = own_tokens(logits.size(1), rule);
  if (tokens.size() == 0) {
    logits.zero_();
    return;
  }
  score_tokens_backward(logits, tokens.begin == 0 ? targets : targets - tokens.begin,
                        own_rule(tokens, rule), scores, grad_logprob, grad_entropy);
}

Sampled SplitSoftmax::sample(const Tensor& logits, const Tensor& keys, const Tensor& positions,
                             const SamplingRule& rule) const {
  if (group_.size() == 1) return ebb::sample(logits, keys, positions, rule);
  const Range tokens = own_tokens(logits.size(1), rule.softmax);
  const Tensor log_sum = score(logits, at::zeros_like(keys), rule.softmax).log_sum;
  const bool truncates = !rule.greedy && (rule.top_k > 0 || rule.top_p < 1);
  const Sampled own =
      ebb::sample(truncates ? truncated(logits, rule, log_sum) : logits, keys, positions,
                  {own_rule(tokens, rule.softmax), rule.greedy}, tokens.begin);
  const Tensor all = group_.stack(at::stack(
      {(tokens.size() > 0 ? own.leads : at::full_like(own.leads, -INFINITY)).to(at::kDouble),
       (own.tokens + tokens.begin).clamp_max(rule.softmax.vocab_size - 1).to(at::kDouble),
       logits.gather(1, own.tokens.unsqueeze(1)).squeeze(1).to(at::kDouble)}));
  const Tensor best =
      all.gather(0, all.select(1, 0).argmax(0).expand({1, 3, keys.numel()})).squeeze(0);
  return {.tokens = best[1].to(at::kLong),
          .logprobs = best[2].to(at::kFloat) / rule.softmax.temperature - log_sum};
}

/// Shares are counted in whole numbers, whose sums do not depend on the order.
Tensor SplitSoftmax::truncated(const Tensor& logits, const SamplingRule& rule,
                               const Tensor& log_sum) const {
  const Tensor ranks = ranks_of(logits);
  const Tensor one = at::ones({logits.size(0), 1}, ranks.options());
  Tensor kept = (at::arange(logits.size(1), ranks.options()) <
                 own_tokens(logits.size(1), rule.softmax).size())
                    .expand_as(ranks);
  if (rule.top_k > 0 && rule.top_k < rule.softmax.vocab_size) {
    kept = kept & (ranks >= least_rank(ranks, kept.to(at::kLong), one * rule.top_k));
  }
  if (rule.top_p < 1) {
    const Tensor logp = logits.to(at::kFloat) / rule.softmax.temperature - log_sum.unsqueeze(1);
    const Tensor shares = at::where(kept, logp.exp() * 0x1p50, 0).to(at::kLong);
    const Tensor mass = shares.sum(1, /*keepdim=*/true);
    group_.all_reduce(mass).wait();
    const Tensor wanted = (mass.to(at::kDouble) * rule.top_p).ceil().to(at::kLong);
    kept = kept & (ranks >= least_rank(ranks, shares, wanted));
  }
  return at::where(kept, logits, kNever);
}

/// The highest rank such that the weight of the tokens at or above it is `wanted` or more. It is
/// found a byte at a time, from histograms.
Tensor SplitSoftmax::least_rank(const Tensor& ranks, const Tensor& weights, Tensor wanted) const {
  constexpr int64_t kBins = 256;
  Tensor found = at::zeros_like(wanted);
  for (int64_t shift = 24; shift >= 0; shift -= 8) {
    const Tensor digits = ranks.bitwise_right_shift(shift) - found * kBins;
    const Tensor bins = digits.clamp(0, kBins - 1);
    const Tensor histogram = at::zeros({ranks.size(0), kBins}, ranks.options())
                                 .scatter_add_(1, bins, weights * (bins == digits));
    group_.all_reduce(histogram).wait();
    const Tensor above = histogram.sum(1, /*keepdim=*/true) - histogram.cumsum(1);
    const Tensor digit = (above >= wanted).sum(1, /*keepdim=*/true).clamp_max(kBins - 1);
    wanted = wanted - above.gather(1, digit);
    found = found * kBins + digit;
  }
  return found;
}

}  // namespace ebb
