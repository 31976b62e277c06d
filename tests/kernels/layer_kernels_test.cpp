#include "kernels/adamw.h"
#include "kernels/exact_sum.h"
#include "kernels/geglu.h"
#include "kernels/head_norm.h"
#include "kernels/norm.h"
#include "kernels/products.h"
#include "kernels/random_fill.h"
#include "kernels/rotary.h"
#include "kernels/swiglu.h"
#include "tests/kernels/kernel_test.h"

namespace ebb::testing {
namespace {

using LayerKernels = KernelTest;
INSTANTIATE_KERNEL_TEST(LayerKernels);

const std::vector<std::pair<int64_t, int64_t>> kShapes = {
    {1, 8}, {3, 37}, {1100, 64}, {5, 1536}, {2, 9001}};

TEST_P(LayerKernels, AddNormGetsTheSameBitsFromTheSplitOfAnExactSum) {
  if (dtype == at::kFloat) GTEST_SKIP() << "fp32 has no remainder";
  for (const auto& [rows, width] : kShapes) {
    const Tensor x = random({rows, width});
    const Residual residual{random({rows, width}, 30), random({rows, width}, 0.01)};
    const Tensor weight = random({width});
    const Normed direct = add_norm(x, residual, weight, {}, {});
    const auto [first, rest] = detail::split_exact_sum(detail::exact_sum(x, residual), dtype);
    const Normed again = add_norm(first, rest, weight, {}, {});
    EXPECT_TRUE(same_bits(again.normed, direct.normed));
    EXPECT_TRUE(same_bits(again.sum.rounded, direct.sum.rounded));
    EXPECT_TRUE(same_bits(again.sum.remainder, direct.sum.remainder));
  }
}

TEST_P(LayerKernels, AddNorm) {
  for (const auto& [rows, width] : kShapes) {
    for (const bool centered : {false, true}) {
      SCOPED_TRACE(concat(rows, " x ", width, centered ? " centered" : ""));
      const Tensor x = random({rows, width}) + 1;
      const Tensor residual = rows == 3 ? Tensor() : random({rows, width});
      const Tensor weight = random({width});
      const Tensor bias = centered ? random({width}) : Tensor();
      const Normed result = add_norm(x, {residual}, weight, bias, {centered, 1e-5});
      EXPECT_TRUE(same_bits(result.sum.rounded, residual.defined() ? x + residual : x));

      const Tensor sum = exact(result.sum.rounded);
      const Tensor scale = exact(weight);
      const Tensor shift = centered ? exact(bias) : Tensor();
      const Tensor truth = centered ? at::layer_norm(sum, {width}, scale, shift, 1e-5)
                                    : at::rms_norm(sum, {width}, scale, 1e-5);
      EXPECT_TRUE(close(result.normed, truth, tolerance));

      const Tensor grad = random({rows, width});
      const Tensor grad_sum = random({rows, width});
      (truth * exact(grad) + sum * exact(grad_sum)).sum().backward();
      const NormGrads grads =
          add_norm_backward(grad, grad_sum, result.sum.rounded, weight, {centered, 1e-5});
      EXPECT_TRUE(close(grads.input, sum.grad(), tolerance));
      EXPECT_TRUE(close(grads.weight, scale.grad(), tolerance));
      EXPECT_TRUE(!centered || close(grads.bias, shift.grad(), tolerance));
    }
  }
}

TEST_P(LayerKernels, TheResidualKeepsWhatRoundingWouldLose) {
  Residual residual{random({3, 4200})};
  Tensor truth = exact(residual.rounded);
  for (int layer = 0; layer < 50; ++layer) {
    const Tensor update = random({3, 4200}, 0.1);
    residual = add_norm(update, residual, update[0], {}, {}).sum;
    truth = truth + exact(update);
  }
  EXPECT_TRUE(close(residual.rounded, truth, tolerance / 4));  // One rounding, not fifty.
}

TEST_P(LayerKernels, HeadNorm) {
  const AttentionRule rule{9, 3};
  for (const auto& [tokens, head_size] : {std::pair{1, 2}, {1100, 10}, {7, 128}, {3, 256}}) {
    const Tensor qkv = random({tokens, 15, head_size});
    const Tensor weights = random({2, head_size});
    const Tensor input = exact(qkv);
    const Tensor scales = exact(weights);
    const Tensor truth =
        at::cat({at::rms_norm(rule.queries(input), {head_size}, scales[0], 0.1),
                 at::rms_norm(rule.keys(input), {head_size}, scales[1], 0.1), rule.values(input)},
                1);
    const Tensor grad = random(truth.sizes());
    truth.backward(exact(grad));
    EXPECT_TRUE(close(normalize_heads(qkv, weights[0], weights[1], rule, 0.1), truth, tolerance));
    const HeadNormGrads grads =
        normalize_heads_backward(grad, qkv, weights[0], weights[1], rule, 0.1);
    EXPECT_TRUE(close(grads.qkv, input.grad(), tolerance));
    EXPECT_TRUE(close(grads.weights, scales.grad(), tolerance));
  }
}

TEST_P(LayerKernels, NormsWithAUnitOffsetMultiplyByOnePlusTheirWeight) {
  const AttentionRule heads{1, 1};
  const NormRule rule{.eps = 0.1, .unit_offset = true};
  const Tensor qkv = random({5, 3, 24});
  const Tensor weight = random({24}, 0.3);
  const Tensor grad = random(qkv.sizes());
  const Tensor input = exact(heads.keys(qkv));
  const Tensor offset = exact(weight);
  const Tensor truth = at::rms_norm(input, {24}, offset + 1, rule.eps);
  truth.backward(exact(heads.keys(grad)));

  EXPECT_TRUE(close(heads.keys(normalize_heads(qkv, weight, weight, heads, rule.eps, true)), truth,
                    tolerance));
  const HeadNormGrads of_heads =
      normalize_heads_backward(grad, qkv, weight, weight, heads, rule.eps, true);
  EXPECT_TRUE(close(heads.keys(of_heads.qkv), input.grad(), tolerance));
  EXPECT_TRUE(close(of_heads.weights[1], offset.grad(), tolerance));

  const auto rows = [&](const Tensor& all) { return heads.keys(all).squeeze(1).contiguous(); };
  EXPECT_TRUE(close(add_norm(rows(qkv), {}, weight, {}, rule).normed, truth.squeeze(1), tolerance));
  const NormGrads of_rows = add_norm_backward(rows(grad), {}, rows(qkv), weight, rule);
  EXPECT_TRUE(close(of_rows.input, input.grad().squeeze(1), tolerance));
  EXPECT_TRUE(close(of_rows.weight, offset.grad(), tolerance));
}

TEST_P(LayerKernels, GeGlu) {
  for (const auto& [rows, width] : kShapes) {
    const Tensor gate_up = random({rows, 2 * width}, 3);
    const Tensor input = exact(gate_up);
    const Tensor truth = at::gelu(input.slice(1, 0, width), "tanh") * input.slice(1, width);
    const Tensor grad = random({rows, width});
    truth.backward(exact(grad));
    EXPECT_TRUE(close(detail::geglu(gate_up), truth, tolerance)) << width;
    EXPECT_TRUE(close(detail::geglu_backward(grad, gate_up), input.grad(), tolerance)) << width;
  }
}

TEST_P(LayerKernels, SwiGlu) {
  for (const auto& [rows, width] : kShapes) {
    const Tensor gate_up = random({rows, 2 * width}, 3);
    const Tensor input = exact(gate_up);
    const Tensor truth = at::silu(input.slice(1, 0, width)) * input.slice(1, width);
    const Tensor grad = random({rows, width});
    truth.backward(exact(grad));
    EXPECT_TRUE(close(swiglu(gate_up), truth, tolerance)) << width;
    EXPECT_TRUE(close(swiglu_backward(grad, gate_up), input.grad(), tolerance)) << width;
  }
}

TEST_P(LayerKernels, RotaryIsAComplexProductAndItsBackwardUndoesIt) {
  for (const int64_t half : {1, 5, 64}) {
    const Tensor heads = random({7, 5, 2 * half});
    const Tensor positions = at::randint(50, {7}, at::kLong);
    const Tensor frequencies = at::rand({half});
    const Tensor angles = (positions.unsqueeze(1) * frequencies).to(at::kDouble).unsqueeze(1);
    const Tensor before = heads.to(at::kCPU, at::kDouble);
    const Tensor turned = at::complex(before.slice(2, 0, half), before.slice(2, half)) *
                          at::polar(at::ones_like(angles), angles);
    const Tensor cos_sin = rotary_angles(positions.to(device), frequencies.to(device));
    rotate(heads, 3, cos_sin);
    EXPECT_TRUE(close(heads.slice(1, 0, 3),
                      at::cat({at::real(turned), at::imag(turned)}, 2).slice(1, 0, 3), tolerance));
    EXPECT_TRUE(close(heads.slice(1, 3), before.slice(1, 3), 0));
    rotate(heads, 3, cos_sin, -1);
    EXPECT_TRUE(close(heads, before, tolerance));
  }
}

TEST_P(LayerKernels, APartialRotationLeavesTheLastColumnsOfEachHead) {
  for (const auto& [pairs, head_size] : {std::pair{3, 10}, {8, 20}, {32, 256}}) {
    const Tensor heads = random({7, 5, head_size});
    const Tensor cos_sin = rotary_angles(at::arange(7, device), at::rand({pairs}, device));
    const Tensor leading = heads.slice(2, 0, 2 * pairs).contiguous();
    rotate(leading, 3, cos_sin);
    const Tensor expected = at::cat({leading, heads.slice(2, 2 * pairs)}, 2);
    rotate(heads, 3, cos_sin);
    EXPECT_TRUE(close(heads, expected, tolerance)) << head_size;
  }
}

TEST_P(LayerKernels, LinearTakesSmallAndLargeWeightsEitherWayRound) {
  for (const int64_t width : {5, 700}) {
    const Tensor x = random({3, 401});
    const Tensor weight = random({width, 401});
    const Tensor bias = random({width});
    const Tensor out = ebb::linear(x, weight, bias);
    EXPECT_TRUE(close(out, at::linear(exact(x), exact(weight), exact(bias)), tolerance));
    EXPECT_TRUE(close(ebb::linear(out, weight.t()), exact(out).mm(exact(weight)), tolerance));
  }
}

TEST_P(LayerKernels, ProductsAccumulateInFp32) {
  for (const int64_t offset : {0, 3}) {  // Under V1 and V2 a gradient may start at any element.
    const Tensor total = at::randn({offset + 24 * 40}, device).slice(0, offset).view({24, 40});
    const Tensor a = random({33, 24}).t();
    const Tensor b = random({33, 40});
    const Tensor index = at::randint(24, {33}, at::kLong);
    const Tensor truth = (exact(total) + exact(a).mm(exact(b))).index_add(0, index, exact(b));
    accumulate_product(total, a, b);
    accumulate_rows(total, index.to(device), b);
    EXPECT_TRUE(close(total, truth, 1e-5));
  }
}

TEST_P(LayerKernels, AdamWFollowsItsPaper) {
  for (const int64_t count : {1, 1025, 300'001}) {
    const Tensor weight = random({count + 1}).slice(0, 1);
    const Tensor main = weight.to(at::kFloat);
    const AdamWTensors state{weight, {}, main, at::zeros_like(main), at::zeros_like(main)};
    const Tensor start = main.to(at::kCPU, at::kDouble);
    Tensor truth = start;
    Tensor mean = at::zeros_like(truth);
    Tensor square = at::zeros_like(truth);
    for (int64_t step = 1; step <= 3; ++step) {
      AdamWTensors tensors = state;
      tensors.grad = random({count}).to(step == 2 ? at::kFloat : dtype);
      adamw(tensors, {.lr = 0.1,
                      .beta1 = 0.8,
                      .beta2 = 0.9,
                      .eps = 0.01,
                      .weight_decay = 0.3,
                      .grad_scale = 0.25,
                      .step = step});
      const Tensor grad = tensors.grad.to(at::kCPU, at::kDouble) * 0.25;
      mean = 0.8 * mean + 0.2 * grad;
      square = 0.9 * square + 0.1 * grad * grad;
      truth = truth * (1 - 0.1 * 0.3) - 0.1 * (mean / (1 - std::pow(0.8, step))) /
                                            ((square / (1 - std::pow(0.9, step))).sqrt() + 0.01);
    }
    EXPECT_TRUE(close(main.cpu() - start, truth - start, 1e-5));
    EXPECT_TRUE(same_bits(weight, main.to(dtype)));
    EXPECT_TRUE(close(squared_norm(weight), exact(weight).square().sum(), 1e-5));
  }
}

TEST_P(LayerKernels, NormalDrawsDependOnlyOnTheKeyAndTheIndex) {
  const Tensor many = random({100'000});
  const Tensor few = at::empty({1001});
  fill_normal(many, {5}, 2);
  fill_normal(few, {5}, 2);
  EXPECT_TRUE(close(many.slice(0, 0, 1001), few, tolerance));
  EXPECT_NEAR(exact(many).mean().item<double>(), 0, 0.03);
  EXPECT_NEAR(exact(many).abs().lt(2).to(at::kDouble).mean().item<double>(), 0.6827, 0.01);
}

}  // namespace
}  // namespace ebb::testing
