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

}  // namespace
}  // namespace ebb::testing
