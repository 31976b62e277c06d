#include "core/arithmetic.h"
#include "kernels/paged_attention.h"
#include "kernels/rotary.h"
#include "tests/kernels/kernel_test.h"

namespace ebb::testing {
namespace {

using AttentionKernels = KernelTest;
INSTANTIATE_KERNEL_TEST(AttentionKernels);

/// One sequence through LibTorch's own attention.
Tensor true_attention(const Tensor& qkv, const AttentionRule& rule) {
  const Tensor index = at::arange(qkv.size(0));
  const Tensor distance = index.unsqueeze(1) - index;
  Tensor seen = rule.causal ? distance >= 0 : at::ones_like(distance, at::kBool);
  if (rule.window > 0) seen &= distance < rule.window;
  const auto batched = [](const Tensor& heads) { return heads.transpose(0, 1).unsqueeze(0); };
  return at::scaled_dot_product_attention(batched(rule.queries(qkv)), batched(rule.keys(qkv)),
                                          batched(rule.values(qkv)), seen, 0, false, std::nullopt,
                                          /*enable_gqa=*/true)[0]
      .transpose(0, 1);
}

const std::vector<std::pair<AttentionRule, int64_t>> kRulesAndHeadSizes = {
    {{12, 2}, 128}, {{14, 2}, 64},         {{3, 3}, 10},           {{4, 2}, 16},
    {{20, 1}, 32},  {{4, 1, true, 5}, 64}, {{2, 2, true, 40}, 96}, {{2, 1}, 256}};

TEST_P(AttentionKernels, Packed) {
  auto rules = kRulesAndHeadSizes;
  rules.push_back({{4, 4, false}, 64});
  for (const auto& [rule, head_size] : rules) {
    for (const std::vector<int64_t>& lengths : {std::vector<int64_t>{1, 1}, {7, 1, 150}}) {
      SCOPED_TRACE(concat(rule.heads, " heads of ", head_size, ", longest ", lengths.back()));
      const Boundaries boundaries(lengths, device);
      const Tensor qkv =
          random({boundaries.offsets.back(), rule.heads + 2 * rule.kv_heads, head_size});
      const Tensor input = exact(qkv);
      std::vector<Tensor> parts;
      for (const Tensor& sequence : input.split_with_sizes(lengths)) {
        parts.push_back(true_attention(sequence, rule));
      }
      const Tensor truth = at::cat(parts);
      const Tensor grad = random(truth.sizes());
      truth.backward(exact(grad));

      const Attended attended = attend_packed(qkv, boundaries, rule);
      EXPECT_TRUE(close(attended.out, truth, tolerance));
      const Tensor grad_qkv = attend_packed_backward(grad, qkv, attended, boundaries, rule);
      EXPECT_TRUE(close(grad_qkv, input.grad(), tolerance));
      EXPECT_TRUE(
          same_bits(grad_qkv, attend_packed_backward(grad, qkv, attended, boundaries, rule)));
    }
  }
}

TEST_P(AttentionKernels, SegmentsThatShareAPrefixAreLikeWholeSequences) {
  const std::vector<int64_t> lengths = {3, 70, 1, 90, 20};
  const Boundaries boundaries(lengths, device, {kNoPrefix, kNoPrefix, 1, 1, 1});
  for (const auto& [rule, head_size] : kRulesAndHeadSizes) {
    const Tensor qkv =
        random({boundaries.offsets.back(), rule.heads + 2 * rule.kv_heads, head_size});
    const Tensor input = exact(qkv);
    const std::vector<Tensor> segments = input.split_with_sizes(lengths);
    std::vector<Tensor> parts = {true_attention(segments[0], rule),
                                 true_attention(segments[1], rule)};
    for (size_t i = 2; i < segments.size(); ++i) {
      parts.push_back(true_attention(at::cat({segments[1], segments[i]}), rule).slice(0, 70));
    }
    const Tensor truth = at::cat(parts);
    const Tensor grad = random(truth.sizes());
    truth.backward(exact(grad));
    const Attended attended = attend_packed(qkv, boundaries, rule);
    EXPECT_TRUE(close(attended.out, truth, tolerance)) << head_size;
    EXPECT_TRUE(close(attend_packed_backward(grad, qkv, attended, boundaries, rule), input.grad(),
                      tolerance))
        << head_size;
  }
}

TEST_P(AttentionKernels, PagedRotatesAppendsAndReadsOnlyTheRowsOwnTokens) {
  const std::vector<int64_t> lengths = {1, 16, 17, 63, 300};
  const int64_t rows = std::ssize(lengths);
  const int64_t pages = divide_up(lengths.back(), kPageTokens);
  auto rules = kRulesAndHeadSizes;
  rules.push_back({{32, 32}, 64});  // Enough blocks for the kernel with fewer warps.
  for (const auto& [rule, head_size] : rules) {
    const Tensor table = at::randperm(rows * pages).view({rows, pages}).to(device);
    const Tensor cache =
        random({rows * pages * kPageTokens, 2 * rule.kv_heads, head_size}).fill_(NAN);
    const Tensor positions = upload(lengths, device) - 1;
    const Tensor cos_sin =
        rule.window > 0 ? Tensor() : rotary_angles(positions, at::rand({head_size / 2}, device));
    const Tensor fed = random({rows, rule.heads + 2 * rule.kv_heads, head_size});
    const Tensor rotated = fed.clone();
    if (cos_sin.defined()) rotate(rotated, rule.heads + rule.kv_heads, cos_sin);
    std::vector<Tensor> new_slots;
    std::vector<Tensor> truths;
    for (int64_t row = 0; row < rows; ++row) {
      const Tensor earlier = random({lengths[row] - 1, fed.size(1), head_size});
      const Tensor slots =
          (table[row].unsqueeze(1) * kPageTokens + at::arange(kPageTokens, device)).flatten();
      cache.index_copy_(0, slots.slice(0, 0, lengths[row] - 1), rule.keys_and_values(earlier));
      new_slots.push_back(slots[lengths[row] - 1]);
      truths.push_back(
          true_attention(exact(at::cat({earlier, rotated.slice(0, row, row + 1)})), rule)[-1]);
    }
    const Tensor out = attend_paged(fed, cos_sin, cache, table, positions, rule);
    EXPECT_TRUE(close(cache.index_select(0, at::stack(new_slots)), rule.keys_and_values(rotated),
                      tolerance));
    for (int64_t row = 0; row < rows; ++row) {
      EXPECT_TRUE(close(out[row], truths[row], tolerance))
          << rule.heads << " heads of " << head_size << ", row " << row;
    }
  }
}

}  // namespace
}  // namespace ebb::testing
