#include "kernels/sampler.h"

#include <limits>

#include "kernels/launch.h"

namespace ebb {
namespace {

/// Sets the log-probabilities that top-k and top-p exclude to minus infinity.
Tensor truncate(Tensor logp, const SamplingRule& rule) {
  const auto drop_below = [&](const Tensor& least) {
    logp = logp.masked_fill(logp < least, -std::numeric_limits<float>::infinity());
  };
  if (rule.top_k > 0 && rule.top_k < logp.size(1)) {
    drop_below(std::get<0>(logp.topk(rule.top_k, 1)).slice(1, -1));
  }
  if (rule.top_p < 1) {
    const Tensor sorted = std::get<0>(logp.sort(1, /*descending=*/true));
    const Tensor short_of_p = sorted.softmax(1).cumsum(1) < rule.top_p;
    drop_below(sorted.gather(1, short_of_p.sum(1, true).clamp_max(logp.size(1) - 1)));
  }
  return logp;
}

/// The logarithm of each token's exponential waiting time.
Tensor log_times(const Tensor& keys, const Tensor& positions, int64_t vocab_size) {
  const Tensor uniform = at::empty({keys.size(0), vocab_size}, at::kFloat);
  auto* draw = uniform.data_ptr<float>();
  for (int64_t row = 0; row < keys.size(0); ++row) {
    const RandomKey key = RandomKey{static_cast<uint64_t>(keys[row].item<int64_t>())}.at(
        positions[row].item<int64_t>());
    for (int64_t token = 0; token < vocab_size; ++token) *draw++ = key.at(token).uniform();
  }
  return uniform.neg_().log1p_().neg_().log_();
}

}  // namespace

Sampled sample(const Tensor& logits, const Tensor& keys, const Tensor& positions,
               const SamplingRule& rule) {
  if (!runs_on_gpu(logits)) {
    const Tensor logp = rule.softmax.log_softmax(logits);
    const Tensor scores = rule.greedy
                              ? logits.slice(1, 0, logp.size(1))
                              : truncate(logp, rule) - log_times(keys, positions, logp.size(1));
    const Tensor tokens = scores.argmax(1, true);
    return {tokens.squeeze(1), logp.gather(1, tokens).squeeze(1)};
  }
  Sampled sampled{at::empty_like(keys), at::empty_like(keys, at::kFloat)};
  cuda::sample(launch_for("sample", {logits}), rule.softmax.shape_of(logits),
               {.greedy = rule.greedy,
                .top_k = static_cast<int>(std::min(rule.top_k, logits.size(1))),
                .top_p = static_cast<float>(rule.top_p),
                .logits = address_of(logits),
                .keys = keys.const_data_ptr<int64_t>(),
                .positions = positions.const_data_ptr<int64_t>(),
                .tokens = sampled.tokens.data_ptr<int64_t>(),
                .logprobs = sampled.logprobs.data_ptr<float>()});
  return sampled;
}

}  // namespace ebb
