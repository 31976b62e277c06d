#include "kernels/grouped_products.h"

#include "core/error.h"
#include "kernels/clamped_swiglu.h"
#include "kernels/routing.h"
#include "kernels/swiglu.h"
#include "tests/kernels/kernel_test.h"

namespace ebb::testing {
namespace {

using GroupedKernels = KernelTest;
INSTANTIATE_KERNEL_TEST(GroupedKernels);

struct Runs {
  std::vector<int64_t> sizes;
  int64_t outputs, inputs;
};

TEST_P(GroupedKernels, MatchOneProductForEachRun) {
  std::vector<Runs> cases = {{{3, 0, 130, 1, 0}, 48, 40}, {{0, 2}, 6, 5}};
  if (device.is_cuda()) {
    cases.push_back({{700, 64, 0, 129, 1, 1500}, 1552, 520});
    cases.push_back({to_vector<int64_t>(at::randint(30, {150})), 400, 264});
  }
  for (const auto& [sizes, outputs, inputs] : cases) {
    const auto count = std::ssize(sizes);
    SCOPED_TRACE(concat(count, " runs"));
    const RowRuns runs(upload(sizes, device));
    const int64_t rows = at::tensor(sizes).sum().item<int64_t>();
    const Tensor x = random({rows, inputs});
    const Tensor grad = random({rows, outputs});
    const Tensor weights = random({count, outputs, inputs}, 1 / std::sqrt(inputs));
    const Tensor exact_x = exact(x);
    const Tensor exact_weights = exact(weights);
    std::vector<Tensor> parts = exact_x.split_with_sizes(sizes);
    const std::vector<Tensor> each = exact_weights.unbind();
    for (int64_t run = 0; run < count; ++run) parts[run] = parts[run].mm(each[run].t());
    const Tensor truth = at::cat(parts);
    truth.backward(exact(grad));

    EXPECT_TRUE(close(runs.linear(x, weights), truth, tolerance));
    EXPECT_TRUE(close(runs.linear(grad, weights.mT()), exact_x.grad(), tolerance));
    const Tensor total = at::ones(weights.sizes(), device);
    runs.accumulate(total, grad, x);
    EXPECT_TRUE(close(total, exact_weights.grad() + 1, 2e-5));

    const Tensor biases = random({count, outputs});
    const Tensor run_of_row = at::repeat_interleave(at::tensor(sizes));
    EXPECT_TRUE(close(runs.linear(x, weights, biases),
                      truth + exact(biases).index_select(0, run_of_row), tolerance));
    const Tensor sums = at::ones(biases.sizes(), device);
    runs.accumulate_sums(sums, grad);
    EXPECT_TRUE(close(
        sums, at::ones(biases.sizes(), at::kDouble).index_add(0, run_of_row, exact(grad)), 2e-5));

    const detail::Gated gated = runs.linear_swiglu(x, weights, /*keeps_gate_up=*/true);
    EXPECT_TRUE(close(gated.gate_up, truth, tolerance));
    EXPECT_TRUE(same_bits(gated.out, swiglu(gated.gate_up)));
    EXPECT_TRUE(same_bits(gated.out, runs.linear_swiglu(x, weights, false).out));
    const Tensor gate_up = random({rows, 2 * inputs});
    EXPECT_TRUE(close(runs.linear_swiglu_backward(grad, weights.mT(), gate_up),
                      swiglu_backward(exact_x.grad().to(x), gate_up), tolerance));
  }
}

TEST_P(GroupedKernels, ClampedSwiGluMatchesItsFormula) {
  for (const int64_t width : {5, 72}) {
    Tensor gate_up = random({37, 2 * width}, 6);
    gate_up.masked_fill_(gate_up.abs() == 7, 1);  // The derivative is undefined at the limits.
    const Tensor grad = random({37, width});
    const Tensor input = exact(gate_up);
    const Tensor gate = input.narrow(1, 0, width).clamp_max(7);
    const Tensor truth =
        gate * (1.702 * gate).sigmoid() * (input.narrow(1, width, width).clamp(-7, 7) + 1);
    truth.backward(exact(grad));
    EXPECT_TRUE(close(detail::clamped_swiglu(gate_up), truth, tolerance));
    EXPECT_TRUE(close(detail::clamped_swiglu_backward(grad, gate_up), input.grad(), tolerance));
  }
}

TEST_P(GroupedKernels, RouteEachTokenToItsBestExpertsAndBack) {
  for (const auto& [tokens, experts, per_token, width] :
       {std::array<int64_t, 4>{1, 1, 1, 8}, {7, 5, 2, 13}, {403, 130, 8, 1064}, {3, 70, 40, 16}}) {
    SCOPED_TRACE(concat(tokens, " tokens"));
    const Tensor logits = at::randn({tokens, experts}, device);
    const auto [shares, chosen] = logits.to(at::kDouble).softmax(1).topk(per_token, 1);
    const detail::ExpertChoice choice = detail::choose_experts(logits, per_token, false);
    EXPECT_TRUE(same_bits(choice.experts, chosen));
    EXPECT_TRUE(close(choice.weights, shares, 1e-5));
    EXPECT_TRUE(close(detail::choose_experts(logits, per_token, true).weights,
                      shares / shares.sum(1, true), 1e-5));

    const auto routing = detail::Routing::of(chosen, experts);
    const Tensor order = chosen.flatten().argsort(/*stable=*/true, 0);
    EXPECT_TRUE(same_bits(routing.runs.sizes(), chosen.flatten().bincount({}, experts)));
    const Tensor x = random({tokens, width});
    EXPECT_TRUE(same_bits(routing.dispatch(x), x.index_select(0, order.floor_divide(per_token))));

    const Tensor rows = random({tokens * per_token, width});
    const Tensor exact_rows = exact(rows);
    const Tensor weights = exact(choice.weights);
    const Tensor by_token =
        exact_rows.index_select(0, order.argsort().cpu()).view({tokens, per_token, width});
    const Tensor truth = (by_token * weights.unsqueeze(2)).sum(1);
    truth.backward(exact(x));
    EXPECT_TRUE(close(routing.combine(rows), by_token.sum(1), tolerance));
    EXPECT_TRUE(close(routing.combine(rows, choice.weights), truth, tolerance));
    const auto [grad_rows, grad_weights] = routing.combine_backward(x, rows, choice.weights);
    EXPECT_TRUE(close(grad_rows, exact_rows.grad(), tolerance));
    EXPECT_TRUE(close(grad_weights, weights.grad(), 1e-5));
  }
}

}  // namespace
}  // namespace ebb::testing
