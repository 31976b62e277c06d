#include "core/arithmetic.h"
#include "kernels/cuda/attention_splits.h"
#include "kernels/fused_products.h"
#include "kernels/launch.h"
#include "kernels/paged_attention.h"
#include "kernels/rotary.h"
#include "tests/kernels/kernel_test.h"

namespace ebb::testing {
namespace {

using AttentionKernels = KernelTest;
INSTANTIATE_KERNEL_TEST(AttentionKernels);

/// One sequence through LibTorch's own attention.
Tensor true_attention(const Tensor& qkv, const AttentionRule& rule) {
  const Tensor index = at::arange(qkv.size(0), qkv.device());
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

/// A lone sequence, and then a prefix with its samples. The truth has a copy of the prefix for
/// each.
void expect_like_whole_sequences(const std::vector<int64_t>& lengths, const AttentionRule& rule,
                                 const Tensor& qkv, double tolerance) {
  SCOPED_TRACE(concat(rule.heads, " heads of ", qkv.size(2), ", window ", rule.window));
  std::vector<int64_t> prefixes(lengths.size(), 1);
  prefixes[0] = prefixes[1] = kNoPrefix;
  const Boundaries boundaries(lengths, qkv.device(), prefixes);
  const Tensor input = qkv.to(at::kDouble).requires_grad_();
  const std::vector<Tensor> segments = input.split_with_sizes(lengths);
  std::vector<Tensor> parts = {true_attention(segments[0], rule),
                               true_attention(segments[1], rule)};
  for (size_t i = 2; i < segments.size(); ++i) {
    parts.push_back(true_attention(at::cat({segments[1], segments[i]}), rule).slice(0, lengths[1]));
  }
  const Tensor truth = at::cat(parts);
  const Tensor grad = at::randn(truth.sizes()).to(qkv);
  truth.backward(grad.to(at::kDouble));
  const Attended attended = attend_packed(qkv, boundaries, rule);
  EXPECT_TRUE(close(attended.out, truth, tolerance));
  const Tensor grad_qkv = attend_packed_backward(grad, qkv, attended, boundaries, rule);
  EXPECT_TRUE(close(rule.queries(grad_qkv), rule.queries(input.grad()), tolerance));
  EXPECT_TRUE(close(rule.keys(grad_qkv), rule.keys(input.grad()), tolerance));
  EXPECT_TRUE(close(rule.values(grad_qkv), rule.values(input.grad()), tolerance));
  EXPECT_TRUE(same_bits(grad_qkv, attend_packed_backward(grad, qkv, attended, boundaries, rule)));
}

TEST_P(AttentionKernels, SegmentsThatShareAPrefixAreLikeWholeSequences) {
  for (const auto& [rule, head_size] : kRulesAndHeadSizes) {
    expect_like_whole_sequences({3, 70, 1, 90, 20}, rule,
                                random({184, rule.heads + 2 * rule.kv_heads, head_size}),
                                tolerance);
  }
}

// Here each block of the Hopper kernels has several tiles, and the prefix's keys are divided.
TEST_P(AttentionKernels, LongSegmentsThatShareAPrefixAreLikeWholeSequences) {
  if (device.is_cpu()) GTEST_SKIP() << "the CPU has no tiles";
  for (const int64_t head_size : {64, 128}) {
    for (const AttentionRule& rule : {AttentionRule{12, 2}, {7, 7}, {6, 1, true, 300}}) {
      expect_like_whole_sequences({1500, 1027, 128, 1, 513, 64, 767}, rule,
                                  random({4000, rule.heads + 2 * rule.kv_heads, head_size}),
                                  tolerance);
    }
  }
}

TEST_P(AttentionKernels, PagedRotatesAppendsAndReadsOnlyTheRowsOwnTokens) {
  const std::vector<int64_t> lengths = {1, 16, 17, 63, 300};
  const int64_t rows = std::ssize(lengths);
  const int64_t pages = divide_up(lengths.back(), kPageTokens);
  for (const auto& [rule, head_size] : kRulesAndHeadSizes) {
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

/// A row of a decode step. Its first `shared_pages` pages are those of the row before it.
struct PagedRow {
  int64_t tokens;
  int64_t shared_pages = 0;
};

/// Rows share prefixes in runs of two to five, which start at every place in a block of four rows.
/// Lengths lie on both sides of the ends of pages and of splits.
const std::vector<PagedRow> kRaggedRows = {
    {2101}, {2090, 128}, {2113, 128}, {2200, 128}, {300, 17}, {400},    {390, 16}, {1},
    {129},  {130, 8},    {1025},      {1200, 60},  {128},     {700},    {650, 40}, {641, 40},
    {1024}, {257, 16},   {256, 15},   {17},        {2305},    {145, 9}, {2304}};

/// A cache whose pages are in a random order, and whose unused slots hold NaN.
struct PagedBatch {
  PagedBatch(const std::vector<PagedRow>& rows, const AttentionRule& rule, int64_t head_size,
             at::TensorOptions options)
      : rule(rule) {
    std::vector<int64_t> lengths;
    int64_t pages = 0;
    for (const PagedRow& row : rows) {
      lengths.push_back(row.tokens);
      pages += divide_up(row.tokens, kPageTokens) - row.shared_pages;
    }
    const Tensor order = at::randperm(pages) + 1;
    table =
        at::zeros({std::ssize(rows), divide_up(std::ranges::max(lengths), kPageTokens)}, at::kLong);
    cache = at::randn({(pages + 1) * kPageTokens, 2 * rule.kv_heads, head_size}, options);
    const Tensor unused = at::ones({cache.size(0)}, at::kBool);
    for (int64_t row = 0; row < table.size(0); ++row) {
      const int64_t shared = rows[row].shared_pages;
      const int64_t own = divide_up(lengths[row], kPageTokens) - shared;
      if (shared > 0) table[row].slice(0, 0, shared) = table[row - 1].slice(0, 0, shared);
      pages -= own;
      table[row].narrow(0, shared, own) = order.narrow(0, pages, own);
      slots.push_back((table[row].unsqueeze(1) * kPageTokens + at::arange(kPageTokens))
                          .flatten()
                          .slice(0, 0, lengths[row]));
      unused.index_fill_(0, slots.back().slice(0, 0, -1), false);
    }
    cache.masked_fill_(unused.to(cache.device()).view({-1, 1, 1}), NAN);
    table = table.to(cache.device());
    positions = upload(lengths, cache.device()) - 1;
    qkv = at::randn({table.size(0), rule.heads + 2 * rule.kv_heads, head_size}, options);
    // Every other row has scores so far apart that the softmax has to rescale its sums often.
    rule.queries(qkv).slice(0, 1, std::nullopt, 2).mul_(12);
  }

  Tensor attend() const { return attend_paged(qkv, {}, cache, table, positions, rule); }

  /// Compares each row of `out` with LibTorch's attention in fp64.
  void check(const Tensor& out, double tolerance) const {
    const auto batched = [](const Tensor& heads) {
      return heads.to(at::kCPU, at::kDouble).transpose(0, 1).unsqueeze(0);
    };
    for (int64_t row = 0; row < out.size(0); ++row) {
      const Tensor fed = qkv.narrow(0, row, 1);
      const Tensor earlier = slots[row].slice(0, rule.window > 0 ? -rule.window : 0, -1);
      const auto seen = batched(at::cat({cache.index_select(0, earlier.to(cache.device())),
                                         rule.keys_and_values(fed)}))
                            .chunk(2, 1);
      const Tensor queries = batched(rule.queries(fed)).view({1, rule.kv_heads, -1, out.size(2)});
      EXPECT_TRUE(close(out[row],
                        at::scaled_dot_product_attention(queries, seen[0], seen[1]).flatten(0, 2),
                        tolerance))
          << rule.heads << " heads of " << out.size(2) << ", row " << row;
    }
  }

  AttentionRule rule;
  Tensor qkv, cache, table, positions;
  std::vector<Tensor> slots;  ///< Those of each row's tokens.
};

const std::vector<std::pair<AttentionRule, int64_t>> kTensorCoreShapes = {{{12, 2}, 128},
                                                                          {{7, 1}, 64},
                                                                          {{4, 1}, 256},
                                                                          {{2, 2}, 96},
                                                                          {{2, 1, true, 70}, 160},
                                                                          {{1, 1}, 192},
                                                                          {{1, 1}, 224},
                                                                          {{19, 1}, 64},
                                                                          {{1, 1, true, 1003}, 128},
                                                                          {{3, 1, true, 130}, 64}};

TEST_P(AttentionKernels, PagedHandlesLongRaggedRowsThatSharePages) {
  for (const auto& [rule, head_size] : kTensorCoreShapes) {
    const PagedBatch batch(kRaggedRows, rule, head_size, at::device(device).dtype(dtype));
    batch.check(batch.attend(), tolerance);
  }
}

/// Attention as gpt-oss defines it: the sink is one more column of the scores, and is then dropped.
Tensor true_attention_with_sinks(const Tensor& queries, const Tensor& keys_and_values,
                                 const Tensor& sinks, int64_t window) {
  const int64_t tokens = keys_and_values.size(0);
  const auto both =
      keys_and_values.repeat_interleave(2 * queries.size(1) / keys_and_values.size(1), 1)
          .transpose(0, 1)
          .chunk(2);
  Tensor seen = at::ones({tokens, tokens}, at::kBool).tril();
  if (window > 0) seen = seen.triu(1 - window);
  const Tensor scores = (queries.transpose(0, 1).bmm(both[0].mT()) / std::sqrt(queries.size(2)))
                            .masked_fill(~seen.slice(0, -queries.size(0)), -INFINITY);
  const Tensor column = sinks.view({-1, 1, 1}).expand({-1, queries.size(0), 1});
  return at::cat({scores, column}, 2).softmax(2).slice(2, 0, -1).bmm(both[1]).transpose(0, 1);
}

TEST_P(AttentionKernels, SinksTakeTheirShareOfTheSoftmax) {
  for (auto [rule, head_size] :
       {std::pair{AttentionRule{8, 1, true, 40}, 64}, {{4, 2}, 96}, {{3, 3}, 10}}) {
    SCOPED_TRACE(concat(rule.heads, " heads of ", head_size));
    rule.sinks = at::linspace(-2, 6, rule.heads, device);
    rule.sink_grads = at::empty_like(rule.sinks);
    const Boundaries boundaries({70, 90}, device, {kNoPrefix, 0});
    const Tensor qkv = random({160, rule.heads + 2 * rule.kv_heads, head_size});
    const Tensor input = exact(qkv);
    const Tensor sinks = exact(rule.sinks);
    const Tensor truth = true_attention_with_sinks(rule.queries(input), rule.keys_and_values(input),
                                                   sinks, rule.window);
    const Tensor grad = random(truth.sizes());
    truth.backward(exact(grad));
    const Attended attended = attend_packed(qkv, boundaries, rule);
    EXPECT_TRUE(close(attended.out, truth, tolerance));
    EXPECT_TRUE(close(attend_packed_backward(grad, qkv, attended, boundaries, rule), input.grad(),
                      tolerance));
    EXPECT_TRUE(close(rule.sink_grads, sinks.grad(), tolerance));

    // Without a window, the second row has several splits.
    const PagedBatch batch({{3}, {300}}, rule, head_size, at::device(device).dtype(dtype));
    const Tensor out = batch.attend();
    for (int64_t row = 0; row < out.size(0); ++row) {
      const Tensor cached = batch.cache.index_select(0, batch.slots[row].to(device));
      const Tensor query = rule.queries(batch.qkv).narrow(0, row, 1);
      EXPECT_TRUE(close(
          out[row], true_attention_with_sinks(exact(query), exact(cached), sinks, rule.window)[0],
          tolerance));
    }
  }
}

/// For what only the GPU's 16-bit kernel does.
class SplitAttentionKernels : public ::testing::TestWithParam<at::ScalarType> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_DEVICE("cuda");
    options = at::device(open_device("cuda")).dtype(GetParam());
    at::manual_seed(0);
  }

  at::TensorOptions options;
};
INSTANTIATE_TEST_SUITE_P(On, SplitAttentionKernels, ::testing::Values(at::kBFloat16, at::kHalf),
                         [](const auto& test) { return "cuda_" + precision_name(test.param); });

// In a graph, the kernel reads the cache while the matmul that gives its queries still runs.
TEST_P(SplitAttentionKernels, HasTheSameBitsInAGraph) {
  for (const auto& [rule, head_size] : kTensorCoreShapes) {
    const PagedBatch batch(kRaggedRows, rule, head_size, options);
    const Tensor x = at::randn({batch.qkv.size(0), 4096}, options);
    const Tensor weight = at::randn({batch.qkv[0].numel(), 4096}, options) / 64;
    const auto attend = [&] {
      const Tensor qkv = detail::compute({{{x, weight}}}).view_as(batch.qkv);
      return attend_paged(qkv, {}, batch.cache, batch.table, batch.positions, batch.rule);
    };
    const Tensor out = attend();
    cuda::GraphPool pool;
    const auto replay = pool.run_and_capture([&] { out.copy_(attend()); });
    x.normal_();
    replay();
    EXPECT_TRUE(same_bits(out, attend())) << rule.heads << " heads of " << head_size;
  }
}

TEST_P(SplitAttentionKernels, ARowHasTheSameBitsInAnyBatch) {
  for (const auto& [rule, head_size] : kTensorCoreShapes) {
    const PagedBatch batch(kRaggedRows, rule, head_size, options);
    const Tensor out = batch.attend();
    const auto expect_same = [&](const Tensor& chosen, int64_t table_width) {
      const Tensor rows = chosen.to(out.device());
      const Tensor table = at::constant_pad_nd(batch.table.index_select(0, rows),
                                               {0, table_width - batch.table.size(1)});
      EXPECT_TRUE(same_bits(attend_paged(batch.qkv.index_select(0, rows), {}, batch.cache, table,
                                         batch.positions.index_select(0, rows), batch.rule),
                            out.index_select(0, rows)))
          << batch.rule.heads << " heads, " << rows.numel() << " rows";
    };
    const Tensor all = at::arange(out.size(0));
    expect_same(all, batch.table.size(1));
    expect_same(at::randperm(out.size(0)), 1000);
    // With this many rows, a block takes several splits in turn.
    expect_same(all.repeat(200), batch.table.size(1));
    for (int64_t row = 0; row < out.size(0); ++row) {
      expect_same(all.narrow(0, row, 1), divide_up(kRaggedRows[row].tokens, kPageTokens));
    }
  }
}

TEST_P(SplitAttentionKernels, TheKernelAlsoRunsWithoutAWorkspace) {
  const PagedBatch batch(kRaggedRows, {12, 2}, 128, options);
  const Tensor out = at::full_like(batch.rule.queries(batch.qkv), NAN).contiguous();
  cuda::paged_attention(launch_for("test", {out}),
                        {.rows = static_cast<int>(out.size(0)),
                         .heads = 12,
                         .kv_heads = 2,
                         .head_size = 128,
                         .qkv = batch.qkv.data_ptr(),
                         .cache = batch.cache.data_ptr(),
                         .page_table = batch.table.data_ptr<int64_t>(),
                         .table_stride = batch.table.stride(0),
                         .positions = batch.positions.data_ptr<int64_t>(),
                         .out = out.data_ptr()});
  batch.check(out, 1e-2);
}

TEST(AttentionSplits, TheWorkspaceHoldsTheSplitsOfEveryShorterRow) {
  int64_t most = 0;
  for (int64_t pages = 1; pages < 20'000; ++pages) {
    most = std::max(most, divide_up(pages, detail::attention_split_pages(pages)));
    ASSERT_LE(most, detail::max_attention_splits(pages)) << pages;
  }
}

}  // namespace
}  // namespace ebb::testing
