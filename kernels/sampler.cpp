#include "kernels/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/arithmetic.h"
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

double log_time(RandomKey key) {
  return std::log(-std::log1p(-static_cast<double>(key.uniform())));
}

/// The kernel's two races, for one row. Tiles use the even indices of `key`, and tokens the odd.
/// Gives the token, and its tile's score.
std::pair<int64_t, double> race(const Tensor& logp, RandomKey key, int64_t first_token) {
  const auto winner = [](const Tensor& log_shares, const auto& key_of) {
    std::vector<double> scores = to_vector<double>(log_shares);
    for (int64_t i = 0; i < std::ssize(scores); ++i) scores[i] -= log_time(key_of(i));
    const auto best = std::ranges::max_element(scores);
    return std::pair(best - scores.begin(), *best);
  };
  const Tensor tiles =
      at::constant_pad_nd(logp.exp(), {0, round_up(logp.numel(), cuda::kTileSize) - logp.numel()})
          .view({-1, cuda::kTileSize});
  const auto [tile, score] = winner(tiles.sum(1).log(), [&](int64_t index) {
    return key.at(2 * (first_token / cuda::kTileSize + index));
  });
  const int64_t first = tile * cuda::kTileSize;
  const auto in_tile = winner(logp.slice(0, first, first + cuda::kTileSize), [&](int64_t index) {
    return key.at(2 * (first_token + first + index) + 1);
  });
  return {first + in_tile.first, score};
}

Sampled sample_reference(const Tensor& logits, const Tensor& keys, const Tensor& positions,
                         const SamplingRule& rule, int64_t first_token) {
  const Tensor logp = rule.softmax.log_softmax(logits);
  const auto [peaks, likeliest] = logits.slice(1, 0, logp.size(1)).to(at::kFloat).max(1);
  const auto logprobs_of = [&](const Tensor& ids) {
    return logp.gather(1, ids.unsqueeze(1)).squeeze(1);
  };
  if (rule.greedy) return {likeliest, logprobs_of(likeliest), peaks};

  const Tensor kept = truncate(logp, rule);
  const std::vector<int64_t> bits = to_vector<int64_t>(keys);
  const std::vector<int64_t> places = to_vector<int64_t>(positions);
  std::vector<int64_t> tokens(bits.size());
  std::vector<float> scores(bits.size());
  for (int64_t row = 0; row < std::ssize(tokens); ++row) {
    std::tie(tokens[row], scores[row]) =
        race(kept[row], RandomKey{static_cast<uint64_t>(bits[row])}.at(places[row]), first_token);
  }
  const Tensor log_sums = peaks / rule.softmax.temperature - logprobs_of(likeliest);
  return {at::tensor(tokens), logprobs_of(at::tensor(tokens)), at::tensor(scores) + log_sums};
}

}  // namespace

Sampled sample(const Tensor& logits, const Tensor& keys, const Tensor& positions,
               const SamplingRule& rule, int64_t first_token) {
  if (!runs_on_gpu(logits)) return sample_reference(logits, keys, positions, rule, first_token);
  Sampled sampled{at::empty_like(keys), at::empty_like(keys, at::kFloat),
                  at::empty_like(keys, at::kFloat)};
  cuda::sample(launch_for("sample", {logits}), rule.softmax.shape_of(logits),
               {.greedy = rule.greedy,
                .top_k = static_cast<int>(std::min(rule.top_k, logits.size(1))),
                .top_p = static_cast<float>(rule.top_p),
                .first_token = static_cast<int>(first_token),
                .logits = address_of(logits),
                .keys = keys.const_data_ptr<int64_t>(),
                .positions = positions.const_data_ptr<int64_t>(),
                .tokens = sampled.tokens.data_ptr<int64_t>(),
                .logprobs = sampled.logprobs.data_ptr<float>(),
                .leads = sampled.leads.data_ptr<float>()});
  return sampled;
}

}  // namespace ebb
