#include "core/error.h"
#include "kernels/fp8_cache.h"
#include "kernels/fused_products.h"
#include "kernels/head_scores.h"
#include "kernels/paged_attention.h"
#include "kernels/rotary.h"
#include "tests/support/devices.h"

namespace ebb::testing {
namespace {

using detail::Product;

/// Each operation must give a row the same bits in any batch, and be near the usual operation,
/// which other tests compare with LibTorch.
class BatchInvariance : public OnCpuAndHopper {
 protected:
  struct Heads {
    int64_t heads, kv_heads, size, window = 0;
    bool sinks = false;
    bool fp8 = false;
  };

  std::vector<Heads> all_heads() const {
    std::vector<Heads> all = {{4, 2, 24, 9, true}, {2, 2, 64, 0, false, true}};
    if (device.is_cpu()) return all;
    all.insert(all.end(), {{12, 2, 128},
                           {7, 1, 128, 0, false, true},
                           {3, 3, 64},
                           {20, 2, 96, 70, true},
                           {8, 1, 64, 128, true},
                           {2, 1, 256, 200},
                           {4, 2, 160, 0, false, true},
                           {2, 1, 512}});
    return all;
  }

  AttentionRule rule_of(const Heads& shape) const {
    return {.heads = shape.heads,
            .kv_heads = shape.kv_heads,
            .window = shape.window,
            .sinks = shape.sinks ? random({shape.heads}).to(at::kFloat) : Tensor(),
            .batch_invariant = true,
            .fp8_cache = shape.fp8};
  }

  /// Decodes the tokens of one sequence from `first` on, after caching those before.
  Tensor decode(const Tensor& qkv, const Tensor& cos_sin, int64_t first,
                const AttentionRule& rule) const {
    const Tensor earlier = qkv.clone();
    rotate(earlier, rule.heads + rule.kv_heads, cos_sin);
    const int64_t pages = divide_up(qkv.size(0), kPageTokens);
    const Tensor rows = detail::to_cache(rule.keys_and_values(earlier), rule);
    std::vector<int64_t> shape = rows.sizes().vec();
    shape[0] = pages * kPageTokens;
    const Tensor cache = rows.new_empty(shape);
    cache.view(at::kByte).fill_(0xFF);  // These bits are NaN in every format.
    cache.narrow(0, 0, first).copy_(rows.narrow(0, 0, first));
    const Tensor positions = at::arange(qkv.size(0), at::device(device).dtype(at::kLong));
    std::vector<Tensor> outputs;
    for (int64_t at = first; at < qkv.size(0); ++at) {
      outputs.push_back(attend_paged(qkv.narrow(0, at, 1).clone(), cos_sin.narrow(0, at, 1), cache,
                                     positions.narrow(0, 0, pages).unsqueeze(0),
                                     positions.narrow(0, at, 1), rule));
    }
    return at::cat(outputs);
  }
};
INSTANTIATE_ON_DEVICES(BatchInvariance);

TEST_P(BatchInvariance, AMatmulsRowIsTheSameAmongAnyOthers) {
  const int64_t rows = device.is_cuda() ? 700 : 40;
  const std::vector<std::array<int64_t, 3>> sizes = {{8960, 192, 16}, {208, 3008, 3}, {100, 1, 0}};
  for (const auto [inputs, outputs, rank] : sizes) {
    const Tensor x = random({rows, inputs});
    const Tensor weight = random({outputs, inputs}, 1 / std::sqrt(inputs));
    const Tensor narrow = random({rows, rank});
    const Tensor up = random({outputs, rank}, 0.1);
    const Tensor bias = random({outputs});
    for (const bool fp8 : {false, true}) {
      if (fp8 && inputs % 16 != 0) continue;
      const auto results = [&](Range own, bool invariant = true) {
        Product product = fp8 ? Product::in_fp8(detail::quantize_rows(part_of(x, own)),
                                                detail::quantize_rows(weight), at::kBFloat16)
                              : Product{{{part_of(x, own), weight}}};
        product.batch_invariant = invariant;
        if (rank > 0) product.terms.push_back({part_of(narrow, own), up});
        std::vector<Tensor> all;
        if (outputs > 1) all.push_back(compute_swiglu(product, /*keeps_gate_up=*/false).out);
        product.bias = bias;
        all.insert(all.end(), {compute(product), compute_in_fp32(product)});
        return at::cat(all, 1);
      };
      const Tensor whole = results({0, rows});
      EXPECT_TRUE(close(whole, results({0, rows}, /*invariant=*/false), 0.015));
      for (const int64_t count : {1, 7, 64, 130, 256, 257}) {
        const Range own{3, std::min(3 + count, rows)};
        EXPECT_TRUE(same_bits(results(own), part_of(whole, own)))
            << inputs << ", " << count << ", " << fp8;
      }
    }
  }
}

TEST_P(BatchInvariance, ADecodedTokenAttendsAsInAPackedSequenceAfterASharedPrompt) {
  // On a GPU the splits of the keys grow after 256 tokens, and again after 1,024.
  const int64_t prompt = 21;
  const int64_t response = device.is_cuda() ? 1100 : 30;
  for (const Heads& shape : all_heads()) {
    SCOPED_TRACE(concat(shape.heads, " heads of ", shape.size));
    const AttentionRule rule = rule_of(shape);
    const Tensor qkv = random({prompt + response, shape.heads + 2 * shape.kv_heads, shape.size}, 2);
    const Tensor cos_sin =
        rotary_angles(at::arange(qkv.size(0), at::device(device).dtype(at::kLong)),
                      at::rand({shape.size / 2}, at::device(device)));
    const Tensor rotated = qkv.clone();
    rotate(rotated, shape.heads + shape.kv_heads, cos_sin);
    detail::round_as_cached(rotated, rule);
    const Tensor other = random({5, qkv.size(1), shape.size});
    const Tensor packed =
        at::cat({other, rotated.slice(0, 0, prompt), other, rotated.slice(0, prompt)});
    const Boundaries boundaries({5, prompt, 5, response}, device, {kNoPrefix, kNoPrefix, 1, 1});
    const Tensor out = attend_packed(packed, boundaries, rule).out;
    const Tensor decoded = decode(qkv, cos_sin, /*first=*/2, rule);
    EXPECT_TRUE(decoded.equal(at::cat({out.slice(0, 7, 5 + prompt), out.slice(0, 10 + prompt)})));
  }
}

TEST_P(BatchInvariance, AttentionAndItsGradientsAreNearTheUsualOnes) {
  const Boundaries boundaries({37, 150, 1, 90}, device, {kNoPrefix, 0, kNoPrefix, 0});
  for (const Heads& shape : all_heads()) {
    const Tensor qkv = random({278, shape.heads + 2 * shape.kv_heads, shape.size});
    const Tensor grad = random({278, shape.heads, shape.size});
    AttentionRule rule = rule_of(shape);
    const auto results = [&](bool invariant) {
      rule.batch_invariant = invariant;
      if (shape.sinks) rule.sink_grads = at::empty_like(rule.sinks);
      const Attended attended = attend_packed(qkv, boundaries, rule);
      const Tensor of_qkv = attend_packed_backward(grad, qkv, attended, boundaries, rule);
      return std::array{attended.out, of_qkv, shape.sinks ? rule.sink_grads : grad};
    };
    const auto usual = results(false);
    const auto invariant = results(true);
    for (size_t i = 0; i < usual.size(); ++i)
      EXPECT_TRUE(close(invariant[i], usual[i], 0.02)) << shape.size << ", " << i;
  }
}

TEST_P(BatchInvariance, ASampledLogProbabilityIsTheScoredOne) {
  const int64_t rows = device.is_cuda() ? 300 : 9;
  const Tensor hidden = random({rows, 72});
  const Tensor keys = at::arange(rows, at::device(device).dtype(at::kLong));
  for (const auto& [outputs, cap] : {std::pair{1024, 0.0}, {1024, 5.0}, {1001, 0.0}}) {
    const detail::LanguageHead head{random({outputs, 72}, 0.4), cap, /*batch_invariant=*/true};
    const Tensor plain = hidden.to(at::kFloat).mm(head.weight.to(at::kFloat).t());
    EXPECT_TRUE(close(head.logits(hidden), cap == 0 ? plain : (plain / cap).tanh() * cap, 1e-3));
    for (const int64_t top_k : {0, 20}) {
      const SamplingRule rule{{1001, 0.7}, /*greedy=*/false, top_k};
      const Sampled all = sample_as_scored(hidden, head, keys, keys, rule);
      const Sampled few = sample_as_scored(hidden.slice(0, 2, 5), head, keys.slice(0, 2, 5),
                                           keys.slice(0, 2, 5), rule);
      EXPECT_TRUE(few.tokens.equal(all.tokens.slice(0, 2, 5)));
      EXPECT_TRUE(same_bits(few.logprobs, all.logprobs.slice(0, 2, 5)));
      EXPECT_TRUE(all.tokens.equal(sample(head.logits(hidden), keys, keys, rule).tokens));
      for (const bool for_backward : {false, true}) {
        const detail::HeadScores scored(SplitSoftmax({}), hidden, head, all.tokens, rule.softmax,
                                        for_backward);
        EXPECT_TRUE(same_bits(scored.scores().logprob, all.logprobs)) << cap << ", " << top_k;
      }
    }
  }
}

}  // namespace
}  // namespace ebb::testing
