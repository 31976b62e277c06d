#include "kernels/fused_products.h"

#include <span>

#include "core/error.h"
#include "kernels/decode_tiling.h"
#include "kernels/head_sampler.h"
#include "kernels/head_scores.h"
#include "kernels/hopper_products.h"
#include "tests/kernels/kernel_test.h"

namespace ebb::testing {

namespace {

using detail::Product;

struct Shape {
  int64_t rows, inputs, outputs;
};

/// On Hopper, bf16 goes through the fused kernels, and fp16 and fp32 through their general twins.
class FusedProducts : public KernelTest {
 protected:
  /// They lie on both sides of the ends of tiles, and of the limits between the kernels.
  std::vector<Shape> shapes() const {
    std::vector<Shape> all = {{1, 8, 16}, {5, 30, 14}, {67, 200, 80}};
    if (device.is_cpu()) return all;
    all.insert(all.end(), {{8, 4104, 528},
                           {33, 896, 1152},
                           {130, 1544, 3008},
                           {192, 72, 9728},
                           {256, 2568, 96},
                           {509, 520, 400},
                           {1283, 136, 208},
                           {2900, 328, 7216}});
    return all;
  }

  /// With adapters on the first and the last third of the outputs, as LoRA has them.
  Product product(Shape shape, bool adapted, bool biased) const {
    const double scale = 1 / std::sqrt(shape.inputs);
    Product result{
        {{random({shape.rows, shape.inputs}), random({shape.outputs, shape.inputs}, scale)}},
        biased ? random({shape.outputs}) : Tensor()};
    const int64_t third = std::max<int64_t>(shape.outputs / 24 * 8, 1);
    const Tensor narrow = random({shape.rows, 96}, 0.2);
    if (!adapted) return result;
    result.terms.push_back({narrow.slice(1, 0, 16), random({third, 16})});
    result.terms.push_back({narrow.slice(1, 16), random({third, 80}), shape.outputs - third});
    return result;
  }

  static Tensor truth_of(const Product& product) {
    const auto exact = [](const Tensor& tensor) { return tensor.to(at::kDouble); };
    const Tensor sum = exact(product.terms[0].x).mm(exact(product.terms[0].weight).t());
    for (const auto& [x, weight, first] : std::span(product.terms).subspan(1)) {
      sum.narrow(1, first, weight.size(0)).add_(exact(x).mm(exact(weight).t()));
    }
    return product.bias.defined() ? sum + product.bias : sum;
  }

  static Tensor true_swiglu(const Tensor& gate_up) {
    const auto halves = gate_up.chunk(2, 1);
    return at::silu(halves[0]) * halves[1];
  }

  template <typename Check>
  void for_each_product(const Check& check) const {
    for (const Shape shape : shapes()) {
      for (const int variant : {0, 1, 2, 3}) {
        SCOPED_TRACE(concat(shape.rows, " x ", shape.inputs, " x ", shape.outputs, ", ", variant));
        check(product(shape, variant % 2 == 1, variant / 2 == 1));
      }
    }
  }
};
INSTANTIATE_KERNEL_TEST(FusedProducts);

TEST_P(FusedProducts, AddUpTheirTermsAndTheBias) {
  for_each_product([&](const Product& product) {
    const Tensor truth = truth_of(product);
    EXPECT_TRUE(close(compute(product), truth, tolerance));
    EXPECT_TRUE(same_bits(compute(product), compute(product)));
    EXPECT_TRUE(close(compute_in_fp32(product), truth, 2e-5));
    const auto& [x, weight, first] = product.terms[0];
    EXPECT_TRUE(
        close(detail::scaled_linear(x, weight, 0.3), truth_of({{{x, weight}}}) * 0.3, tolerance));
  });
}

TEST_P(FusedProducts, ApplySwiGlu) {
  for_each_product([&](const Product& product) {
    const Tensor truth = truth_of(product);
    EXPECT_TRUE(close(compute_swiglu(product, false).out, true_swiglu(truth), tolerance));
    const detail::Gated kept = compute_swiglu(product, /*keeps_gate_up=*/true);
    EXPECT_TRUE(close(kept.out, true_swiglu(truth), tolerance));
    EXPECT_TRUE(close(kept.gate_up, truth, tolerance));
  });
}

TEST_P(FusedProducts, TakeTransposedWeightsAndApplyTheBackwardPassOfSwiGlu) {
  for_each_product([&](Product product) {
    for (detail::ProductTerm& term : product.terms) term.weight = term.weight.t().contiguous().t();
    const Tensor grad = truth_of(product);
    EXPECT_TRUE(close(compute(product), grad, tolerance));
    const Tensor gate_up = random({grad.size(0), 2 * grad.size(1)});
    const Tensor input = gate_up.to(at::kDouble).requires_grad_();
    true_swiglu(input).backward(grad);
    EXPECT_TRUE(close(compute_swiglu_backward(product, gate_up), input.grad(), tolerance));
  });
}

// In a graph, the kernel for decoding starts before the one that writes its input has ended.
TEST_P(FusedProducts, GiveTheSameBitsInAGraph) {
  if (device.is_cpu()) GTEST_SKIP() << "only a GPU has graphs";
  const Tensor up = random({2080, 712}, 0.05);
  const Tensor down = random({712, 1040}, 0.05);
  for (const int64_t rows : {8, 200}) {
    const Tensor x = random({rows, 712});
    const auto layers = [&] {
      Tensor hidden = x;
      for (int layer = 0; layer < 3; ++layer) {
        hidden = detail::compute({{{detail::compute_swiglu({{{hidden, up}}}, false).out, down}}});
      }
      return hidden;
    };
    const Tensor out = at::empty_like(x);
    cuda::GraphPool pool;
    const auto replay = pool.run_and_capture([&] { out.copy_(layers()); });
    x.copy_(random(x.sizes()));
    replay();
    EXPECT_TRUE(same_bits(out, layers())) << rows;
  }
}

// Logits near -100, as GPT-2 has them, would be a quarter off if they were rounded to bf16.
TEST_P(FusedProducts, ScoreTheHeadFromLogitsInFp32) {
  std::vector<std::pair<Shape, int64_t>> cases = {{{3, 16, 8}, 2}, {{9, 24, 1001}, 1001}};
  if (device.is_cuda())
    cases.insert(cases.end(), {{{300, 136, 5000}, 4613}, {{131, 64, 50257}, 50257}});
  for (const auto& [shape, vocab_size] : cases) {
    const Tensor hidden = random({shape.rows, shape.inputs});
    const Tensor weight = random({shape.outputs, shape.inputs}, 3 / std::sqrt(shape.inputs));
    hidden.select(1, 0).fill_(10);
    hidden.slice(0, 0, std::nullopt, 3).slice(1, 1).mul_(20);  // Their targets are most unlikely.
    weight.select(1, 0).fill_(-10);
    weight.slice(0, vocab_size).fill_(1);
    const Tensor targets = at::randint(vocab_size, {shape.rows}, at::kLong).to(device);
    const Tensor logits = truth_of({{{hidden, weight}}}).requires_grad_();
    const Tensor logp = at::log_softmax(logits.slice(1, 0, vocab_size) / 0.7, 1);
    const Tensor logprob = logp.gather(1, targets.unsqueeze(1)).squeeze(1);
    const Tensor entropy = -(logp.exp() * logp).sum(1);
    const Tensor grads = at::randn({2, shape.rows}, device);
    const auto score = [&, size = vocab_size](bool for_backward) {
      detail::HeadScores head(SplitSoftmax({}), hidden, {weight}, targets, {size, 0.7},
                              for_backward);
      EXPECT_TRUE(close(head.scores().logprob, logprob, 1e-4)) << size;
      EXPECT_TRUE(close(head.scores().entropy, entropy, 1e-3)) << size;
      return head;
    };
    score(/*for_backward=*/false);
    for (const Tensor& of_entropy : {Tensor(), grads[1]}) {
      logits.mutable_grad().reset();
      const Tensor loss =
          logprob * grads[0] + (of_entropy.defined() ? entropy * of_entropy : logprob * 0);
      loss.sum().backward({}, /*retain_graph=*/true);
      const detail::HeadScores::Grad grad =
          score(/*for_backward=*/true).backward(grads[0], of_entropy);
      EXPECT_TRUE(close(grad.scaled(grad.matrix), logits.grad(), std::max(tolerance, 1e-3)))
          << vocab_size;
    }
  }
}

TEST_P(FusedProducts, SampleInTheHeadAsFromItsLogits) {
  const Tensor hidden = random({301, 72});
  const Tensor weight = random({5008, 72}, 0.4);
  if (!detail::samples_in_head(hidden, weight, {})) GTEST_SKIP() << "only Hopper has this, in bf16";
  const Tensor keys = at::arange(301, device) * 77;
  for (const int64_t vocab_size : {1, 33, 4999}) {
    const SoftmaxRule rule{vocab_size, 0.8};
    const Sampled truth = sample(truth_of({{{hidden, weight}}}).to(at::kCPU, at::kFloat),
                                 keys.cpu(), keys.cpu(), {rule});
    const Sampled sampled = detail::sample_in_head(hidden, weight, keys, keys, rule);
    EXPECT_TRUE(same_bits(sampled.tokens, truth.tokens)) << vocab_size;
    EXPECT_LT((sampled.logprobs.cpu() - truth.logprobs).abs().max().item<float>(), 1e-4);
  }
  weight[7][0] = NAN;
  const Sampled broken = detail::sample_in_head(hidden, weight, keys, keys, {4999});
  EXPECT_TRUE(broken.logprobs.isnan().all().item<bool>());
  EXPECT_TRUE(((broken.tokens >= 0) & (broken.tokens < 4999)).all().item<bool>());
}

// Which tiling a shape gets depends on the GPU, so all of them must be right.
TEST_P(FusedProducts, DecodeWithEveryTiling) {
  namespace hopper = cuda::detail;
  for (const int64_t rows : {3, 203}) {
    const Product adapted = product({rows, 1224, 400}, /*adapted=*/true, /*biased=*/true);
    const auto matmul = hopper_matmul(adapted);
    if (!matmul) GTEST_SKIP() << "only Hopper has this, in bf16";
    for (const bool gated : {false, true}) {
      const Tensor truth = gated ? true_swiglu(truth_of(adapted)) : truth_of(adapted);
      const auto output = gated ? hopper::DecodeOutput::kSwiGlu : hopper::DecodeOutput::kBFloat16;
      for (const hopper::DecodeTiling tiling : detail::decode_tilings({rows, 400, 23, gated})) {
        const Tensor out = at::full_like(truth, NAN, dtype);
        hopper::decode_matmul(cuda::current_stream(), *matmul, {tiling, output, 1, out.data_ptr()});
        ASSERT_TRUE(close(out, truth, tolerance))
            << tiling.rows << " x " << tiling.columns << " in " << tiling.splits << " splits";
      }
    }
  }
}

}  // namespace
}  // namespace ebb::testing
