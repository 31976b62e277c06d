#include "kernels/sampler.h"
#include "tests/kernels/kernel_test.h"

namespace ebb::testing {
namespace {

using LogitKernels = KernelTest;
INSTANTIATE_KERNEL_TEST(LogitKernels);

TEST_P(LogitKernels, ScoresAndTheirGradientsLeaveOutIdsWithoutAToken) {
  for (const auto& [width, vocab_size] :
       {std::pair{2, 2}, {320, 257}, {50257, 50257}, {151936, 151665}}) {
    const SoftmaxRule rule{vocab_size, 0.6};
    const Tensor logits = random({5, width}, 3);
    logits.slice(1, vocab_size).fill_(100);
    const Tensor targets = at::randint(vocab_size, {5}, at::kLong);
    const Tensor input = exact(logits);
    const Tensor logp = at::log_softmax(input.slice(1, 0, vocab_size) / 0.6, 1);
    const Tensor logprob = logp.gather(1, targets.unsqueeze(1)).squeeze(1);
    const Tensor entropy = -(logp.exp() * logp).sum(1);
    const Tensor grads = at::randn({2, 5}, device);
    (logprob * exact(grads[0]) + entropy * exact(grads[1])).sum().backward();

    const TokenScores scores = score_tokens(logits, targets.to(device), rule);
    EXPECT_TRUE(close(scores.logprob, logprob, 1e-5)) << width;
    EXPECT_TRUE(close(scores.entropy, entropy, 1e-4)) << width;
    score_tokens_backward(logits, targets.to(device), rule, scores, grads[0], grads[1]);
    EXPECT_TRUE(close(logits, input.grad(), std::max(tolerance, 1e-4))) << width;
  }
}

/// The exact distribution after top-k and then top-p.
Tensor truncated(const Tensor& shares, const SamplingRule& rule) {
  const auto [sorted, order] = shares.sort(0, /*descending=*/true);
  if (rule.top_k > 0) sorted.slice(0, rule.top_k).zero_();
  sorted.masked_fill_(sorted.cumsum(0) - sorted >= rule.top_p * sorted.sum(), 0);
  return at::zeros_like(shares).scatter(0, order, sorted / sorted.sum());
}

TEST_P(LogitKernels, DrawsPassAChiSquaredTest) {
  constexpr int64_t kDraws = 20'000;
  const SoftmaxRule softmax{75, 0.8};
  const Tensor row = (at::randperm(80) / 32.0).to(device, dtype);
  const Tensor logp = at::log_softmax(exact(row).detach().slice(0, 0, 75) / 0.8, 0);
  const Tensor index = at::arange(kDraws, device);
  for (const SamplingRule& rule : {SamplingRule{softmax},
                                   {softmax, false, 5},
                                   {softmax, false, 0, 0.7},
                                   {softmax, false, 9, 0.8}}) {
    const Sampled drawn =
        sample(row.repeat({kDraws, 1}), index.remainder(100), index.floor_divide(100), rule);
    EXPECT_TRUE(close(drawn.logprobs, logp.index_select(0, drawn.tokens.cpu()), 1e-5));
    const Tensor expected = truncated(logp.exp(), rule) * kDraws;
    const Tensor seen = at::bincount(drawn.tokens.cpu(), {}, 75);
    const Tensor kept = expected > 0;
    EXPECT_EQ(seen.masked_select(kept).sum().item<int64_t>(), kDraws);
    // 117.3 is the 99.9th percentile at 74 degrees of freedom.
    EXPECT_LT(((seen - expected).square() / expected).masked_select(kept).sum().item<double>(),
              117.3);
  }
}

TEST_P(LogitKernels, DrawsAreTheCpusAndGreedyTakesTheFirstLargest) {
  const Tensor logits = random({9, 50257}, 2);
  const Tensor keys = at::arange(9, device) * 77;
  const SamplingRule rule{{50257, 1}};
  EXPECT_TRUE(same_bits(sample(logits, keys, keys, rule).tokens,
                        sample(logits.cpu(), keys.cpu(), keys.cpu(), rule).tokens));
  logits.select(1, 40000).fill_(20);
  logits.select(1, 123).fill_(20);
  EXPECT_TRUE(sample(logits, keys, keys, {rule.softmax, true}).tokens.eq(123).all().item<bool>());
}

/// The key whose `at(index)` is `result`. Each step of SplitMix64 can be undone.
RandomKey key_that_gives(RandomKey result, uint64_t index) {
  uint64_t bits = result.bits;
  bits = (bits ^ bits >> 31 ^ bits >> 62) * 0x319642B2D24D8EC3;
  bits = (bits ^ bits >> 27 ^ bits >> 54) * 0x96DE1B173F119089;
  const RandomKey key = RandomKey{bits ^ bits >> 30 ^ bits >> 60}.skip(-index - 1);
  EXPECT_EQ(key.at(index).bits, result.bits);
  return key;
}

/// Samples `row` once for each of `indices`, with a key whose random number at that index is
/// `draw`.
Tensor sample_with_draw(const Tensor& row, const SamplingRule& rule, RandomKey draw,
                        const std::vector<int64_t>& indices) {
  std::vector<int64_t> bits;
  bits.reserve(indices.size());
  for (const int64_t index : indices) {
    bits.push_back(static_cast<int64_t>(key_that_gives(key_that_gives(draw, index), 0).bits));
  }
  const Tensor keys = upload(bits, row.device());
  return sample(row.repeat({keys.numel(), 1}), keys, at::zeros_like(keys), rule).tokens.cpu();
}

constexpr RandomKey kLeastDraw{0};
constexpr RandomKey kGreatestDraw{~uint64_t{0}};

TEST_P(LogitKernels, NoRandomNumberLetsAnExcludedTokenThrough) {
  const SoftmaxRule softmax{75, 1};
  const Tensor row = random({80});
  row[41] = 9;
  const std::vector<int64_t> indices = to_vector<int64_t>(at::arange(2 * row.numel()));
  for (const SamplingRule& rule :
       {SamplingRule{softmax, false, 1}, {softmax, false, 0, 0.5}, {softmax, false, 5, 0.5}}) {
    for (const RandomKey draw : {kLeastDraw, kGreatestDraw}) {
      EXPECT_EQ(sample_with_draw(row, rule, draw, indices).ne(41).sum().item<int64_t>(), 0)
          << "top-k " << rule.top_k << ", top-p " << rule.top_p << ", u " << draw.uniform();
    }
  }
}

// The last token that is kept leads tile 0, the first that is excluded leads tile 1, and the least
// likely tokens fill both up. The least random number makes a tile win if it has a token left.
TEST_P(LogitKernels, TopKAndTopPCutAtExactlyTheRightToken) {
  constexpr int64_t kFillers = cuda::kTileSize - 1;
  constexpr double kTemperature = 1.5;
  for (const auto& [width, vocab_size] :
       {std::pair{200, 200}, {5001, 4999}, {151936, 151665}, {262208, 262145}}) {
    const Tensor sorted = std::get<0>(random({vocab_size}).cpu().sort(0, /*descending=*/true));
    const Tensor mass = (sorted.to(at::kDouble) / kTemperature).exp().cumsum(0);
    const auto with_ties = [&](int64_t count) {
      return sorted.ge(sorted[count - 1]).sum().item<int64_t>();
    };
    for (const int64_t count : {2, 20, vocab_size / 7, vocab_size * 3 / 5}) {
      const int64_t kept = with_ties(count);
      const Tensor others =
          at::cat({sorted.slice(0, 0, kept - 1), sorted.slice(0, kept + 1, -2 * kFillers)});
      const Tensor row =
          at::cat({sorted.slice(0, kept - 1, kept), sorted.slice(0, -kFillers),
                   sorted.slice(0, kept, kept + 1), sorted.slice(0, -2 * kFillers, -kFillers),
                   others.index_select(0, at::randperm(others.numel())),
                   at::full({width - vocab_size}, 100, dtype)});
      const auto top_p_within = [&](int64_t top_k) {
        return (mass.slice(0, count - 2, count).mean() / mass[with_ties(top_k) - 1]).item<double>();
      };
      const SoftmaxRule softmax{vocab_size, kTemperature};
      for (const SamplingRule& rule : {SamplingRule{softmax, false, count},
                                       {softmax, false, 0, top_p_within(vocab_size)},
                                       {softmax, false, count + 9, top_p_within(count + 9)}}) {
        SCOPED_TRACE(concat(vocab_size, " tokens, top-k ", rule.top_k, ", top-p ", rule.top_p));
        const Tensor tokens = sample_with_draw(row.to(device), rule, kLeastDraw, {0, 2});
        EXPECT_EQ(tokens[0].item<int64_t>(), 0);
        EXPECT_GE(row[tokens[1]].item<float>(), row[0].item<float>());
      }
    }
  }
}

TEST_P(LogitKernels, TruncatedDrawsAreTheCpusWhateverTheOtherRowsAre) {
  const SoftmaxRule softmax{50257, 0.7};
  const Tensor logits = random({9, softmax.vocab_size}, 2);
  logits[1].zero_();
  logits[2].sub_(50);
  logits[3].slice(0, 7).fill_(-INFINITY);
  const Tensor keys = at::arange(9, device) * 77;
  for (const SamplingRule& rule : {SamplingRule{softmax, false, 20},
                                   {softmax, false, 0, 0.9},
                                   {softmax, false, 3000, 0.95},
                                   {softmax, false, 60000, 1e-9}}) {
    SCOPED_TRACE(concat("top-k ", rule.top_k, ", top-p ", rule.top_p));
    const Sampled drawn = sample(logits, keys, keys, rule);
    const Sampled truth = sample(logits.cpu(), keys.cpu(), keys.cpu(), rule);
    EXPECT_TRUE(same_bits(drawn.tokens, truth.tokens));
    EXPECT_TRUE(close(drawn.logprobs, truth.logprobs, 1e-5));
    const Sampled few = sample(logits.slice(0, 4), keys.slice(0, 4), keys.slice(0, 4), rule);
    EXPECT_TRUE(same_bits(few.tokens, drawn.tokens.slice(0, 4)));
    EXPECT_TRUE(same_bits(few.logprobs, drawn.logprobs.slice(0, 4)));
  }
}

}  // namespace
}  // namespace ebb::testing
