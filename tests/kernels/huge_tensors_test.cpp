// Past 2^31 elements a 32-bit index wraps. Each test runs a kernel on that many, and compares its
// last rows with the CPU's result for those rows alone.
#include "kernels/adamw.h"
#include "kernels/head_norm.h"
#include "kernels/norm.h"
#include "kernels/paged_attention.h"
#include "kernels/random_fill.h"
#include "kernels/rotary.h"
#include "kernels/sampler.h"
#include "kernels/swiglu.h"
#include "tests/support/devices.h"

namespace ebb::testing {
namespace {

class HugeTensors : public ::testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_DEVICE("cuda");
    device = open_device("cuda");
    if (cuda::memory_use().total < int64_t{48} << 30) GTEST_SKIP() << "needs a GPU of 48 GiB";
    cuda::limit_allocator(cuda::memory_use().total);
  }

  void TearDown() override {
    if (device.is_cuda()) cuda::empty_cache();
  }

  /// Rows of this shape, with a few more than 2^31 elements in all.
  Tensor huge(std::vector<int64_t> row) const {
    row.insert(row.begin(), (int64_t{1} << 31) / c10::multiply_integers(row) + 32);
    return at::randn(row, at::device(device).dtype(at::kBFloat16));
  }

  static Tensor tail(const Tensor& rows, int64_t count = 4) { return rows.slice(0, -count).cpu(); }

  at::Device device = at::kCPU;
};

constexpr double kTolerance = 1e-2;

TEST_F(HugeTensors, SwiGlu) {
  const Tensor gate_up = huge({4096});
  const Tensor out = swiglu(gate_up);
  EXPECT_TRUE(close(tail(out), swiglu(tail(gate_up)), kTolerance));
  EXPECT_TRUE(close(tail(swiglu_backward(out, gate_up)), swiglu_backward(tail(out), tail(gate_up)),
                    kTolerance));
}

TEST_F(HugeTensors, Norm) {
  const Tensor x = huge({4096});
  const Tensor residual = huge({4096});
  const Tensor weight = x[0];
  EXPECT_TRUE(close(tail(add_norm(x, {residual}, weight, {}, {}).normed),
                    add_norm(tail(x), {tail(residual)}, weight.cpu(), {}, {}).normed, kTolerance));
  EXPECT_TRUE(close(tail(add_norm_backward(residual, x, x, weight, {}).input),
                    add_norm_backward(tail(residual), tail(x), tail(x), weight.cpu(), {}).input,
                    kTolerance));
}

TEST_F(HugeTensors, HeadNormAndRotary) {
  const AttentionRule rule{16, 8};
  const Tensor qkv = huge({32, 128});
  const Tensor weight = qkv[0][0].clone();
  const Tensor normed = normalize_heads(qkv, weight, weight, rule, 1e-6);
  EXPECT_TRUE(close(tail(normed),
                    normalize_heads(tail(qkv), weight.cpu(), weight.cpu(), rule, 1e-6),
                    kTolerance));
  EXPECT_TRUE(close(
      tail(normalize_heads_backward(normed, qkv, weight, weight, rule, 1e-6).qkv),
      normalize_heads_backward(tail(normed), tail(qkv), weight.cpu(), weight.cpu(), rule, 1e-6).qkv,
      kTolerance));
  const Tensor cos_sin = at::randn({qkv.size(0), 128}, device);
  const Tensor truth = tail(qkv);
  rotate(truth, 24, tail(cos_sin));
  rotate(qkv, 24, cos_sin);
  EXPECT_TRUE(close(tail(qkv), truth, kTolerance));
}

TEST_F(HugeTensors, Logits) {
  const SoftmaxRule rule{151936, 1};
  const Tensor logits = huge({rule.vocab_size});
  const Tensor ids = at::arange(logits.size(0), device);
  const Tensor truth = tail(logits);
  EXPECT_TRUE(same_bits(tail(sample(logits, ids, ids, {rule}).tokens),
                        sample(truth, tail(ids), tail(ids), {rule}).tokens));
  const TokenScores scores = score_tokens(logits, ids, rule);
  const TokenScores true_scores = score_tokens(truth, tail(ids), rule);
  EXPECT_TRUE(close(tail(scores.logprob), true_scores.logprob, 1e-5));
  score_tokens_backward(logits, ids, rule, scores, scores.logprob, scores.entropy);
  score_tokens_backward(truth, tail(ids), rule, true_scores, true_scores.logprob,
                        true_scores.entropy);
  EXPECT_TRUE(close(tail(logits), truth, kTolerance));
}

TEST_F(HugeTensors, PagedAttention) {
  const AttentionRule rule{12, 2};
  const Tensor cache = huge({4, 128});
  const Tensor qkv = at::randn({1, 16, 128}, cache.options());
  const Tensor table = at::arange(2).view({1, 2});
  const Tensor position = at::full({1}, 20, at::kLong);
  const Tensor truth = attend_paged(qkv.cpu(), {}, tail(cache, 32), table, position, rule);
  EXPECT_TRUE(
      close(attend_paged(qkv, {}, cache, (table + cache.size(0) / kPageTokens - 2).to(device),
                         position.to(device), rule),
            truth, kTolerance));
}

TEST_F(HugeTensors, FillAndAdamW) {
  const Tensor weight = huge({1}).view(-1).zero_();
  fill_normal(weight, {0}, 1);
  EXPECT_NE(tail(weight).abs().min().item<float>(), 0);
  const Tensor main = weight.to(at::kFloat);
  EXPECT_NEAR(squared_norm(main).item<double>() / static_cast<double>(main.numel()), 1, 1e-3);
  const AdamWTensors truth{tail(weight), tail(weight), tail(main), at::zeros({4}), at::zeros({4})};
  adamw(truth, {.lr = 0.5});
  adamw({weight, weight.clone(), main, at::zeros_like(main), at::zeros_like(main)}, {.lr = 0.5});
  EXPECT_TRUE(close(tail(main), truth.main, 1e-5));
}

}  // namespace
}  // namespace ebb::testing
