#include "kernels/delta_net.h"

#include "tests/kernels/kernel_test.h"

namespace ebb::testing {
namespace {

using detail::DeltaNetRule;
using detail::DeltaNetWeights;
using detail::DeltaSegments;

/// The first two have kernels in bf16.
const std::vector<DeltaNetRule> kRules = {
    {1, 2, 128, 128, 3}, {2, 6, 128, 128, 3}, {3, 3, 6, 10, 2}};

/// One whole sequence, a token at a time, as the paper defines it.
Tensor true_delta_net(const Tensor& input, const DeltaNetWeights& weights,
                      const DeltaNetRule& rule) {
  const int64_t tokens = input.size(0);
  const Tensor convolved =
      at::conv1d(at::pad(rule.convolved(input).t(), {rule.history, 0}),
                 weights.convolution.unsqueeze(1), {}, 1, at::IntArrayRef(0), 1, rule.channels());
  const auto parts = at::silu(convolved).t().split_with_sizes(
      {rule.key_width(), rule.key_width(), rule.value_width()}, 1);
  const auto unit_heads = [&](const Tensor& flat) {
    const Tensor heads = flat.reshape({tokens, rule.key_heads, rule.key_size, 1});
    return (heads / (heads.square().sum(2, true) + 1e-6).sqrt())
        .repeat_interleave(rule.value_heads / rule.key_heads, 1)
        .unbind();
  };
  const auto of_heads = [&](const Tensor& flat) {
    return flat.reshape({tokens, rule.value_heads, -1, 1}).unbind();
  };
  const auto queries = unit_heads(parts[0]);
  const auto keys = unit_heads(parts[1]);
  const auto values = of_heads(parts[2]);
  const auto betas = of_heads(rule.beta_logits(input).sigmoid());
  const auto decays = of_heads(
      (-weights.log_decay_rate.exp() * at::softplus(rule.steps(input) + weights.step_bias)).exp());
  Tensor state = at::zeros({rule.value_heads, rule.value_size, rule.key_size}, input.options());
  std::vector<Tensor> outputs;
  for (int64_t t = 0; t < tokens; ++t) {
    state = state * decays[t];
    state = state.baddbmm(betas[t] * (values[t] - state.bmm(keys[t])), keys[t].mT());
    outputs.push_back(state.bmm(queries[t]).squeeze(2) / std::sqrt(rule.key_size));
  }
  return at::rms_norm(at::stack(outputs), {rule.value_size}, weights.norm, rule.eps).flatten(1) *
         at::silu(rule.gates(input));
}

class DeltaNetKernels : public KernelTest {
 protected:
  /// The heads go from one that forgets almost nothing to one that forgets within a token.
  DeltaNetWeights random_weights(const DeltaNetRule& rule) const {
    return {random({rule.channels(), rule.history + 1}, 0.5),
            at::linspace(-6, 2, rule.value_heads).to(device, dtype), random({rule.value_heads}),
            random({rule.value_size + 1}).slice(0, 1)};  // Under V1 and V2 it may start anywhere.
  }

  static DeltaNetWeights exact_weights(const DeltaNetWeights& weights) {
    return {exact(weights.convolution), exact(weights.log_decay_rate), exact(weights.step_bias),
            exact(weights.norm)};
  }

  /// The kernels round the operands of several matmuls in a row.
  double chained_tolerance() const { return 2 * tolerance; }
};
INSTANTIATE_KERNEL_TEST(DeltaNetKernels);

TEST_P(DeltaNetKernels, PackedSegmentsAndSharedPrefixesAreLikeWholeSequences) {
  // Lengths lie on both sides of a chunk's end, and of the convolution's reach.
  const std::vector<int64_t> lengths = {1, 66, 2, 64, 1, 131, 5, 63};
  const std::vector<int64_t> prefixes = {kNoPrefix, kNoPrefix, kNoPrefix, 1, 1, kNoPrefix, 2, 1};
  const Boundaries boundaries(lengths, device, prefixes);
  for (const DeltaNetRule& rule : kRules) {
    if (device.is_cpu() && rule.value_heads == 6) continue;
    SCOPED_TRACE(concat(rule.value_heads, " value heads"));
    const Tensor input = random({boundaries.offsets.back(), rule.input_width()});
    const DeltaNetWeights weights = random_weights(rule);
    const Tensor whole = exact(input);
    const DeltaNetWeights leaves = exact_weights(weights);
    std::vector<Tensor> parts;
    for (size_t i = 0; i < lengths.size(); ++i) {
      Tensor sequence = boundaries.of(whole, i);
      if (prefixes[i] != kNoPrefix)
        sequence = at::cat({boundaries.of(whole, prefixes[i]), sequence});
      parts.push_back(true_delta_net(sequence, leaves, rule).slice(0, -lengths[i]));
    }
    const Tensor truth = at::cat(parts);
    const Tensor grad = random(truth.sizes());
    truth.backward(exact(grad));

    const auto segments = std::make_shared<const DeltaSegments>(boundaries, rule.history);
    const double allowed = chained_tolerance();
    EXPECT_TRUE(close(delta_net(input, weights, rule, {segments}), truth, allowed));
    const auto grads = delta_net_backward(grad, input, weights, rule, *segments);
    for (const auto part : {&DeltaNetRule::convolved, &DeltaNetRule::gates,
                            &DeltaNetRule::beta_logits, &DeltaNetRule::steps}) {
      EXPECT_TRUE(close((rule.*part)(grads.input), (rule.*part)(whole.grad()), allowed));
    }
    const auto again = delta_net_backward(grad, input, weights, rule, *segments);
    EXPECT_TRUE(same_bits(grads.input, again.input));
    for (const auto weight : {&DeltaNetWeights::convolution, &DeltaNetWeights::log_decay_rate,
                              &DeltaNetWeights::step_bias, &DeltaNetWeights::norm}) {
      EXPECT_TRUE(close(grads.weights.*weight, (leaves.*weight).grad(), allowed));
      EXPECT_TRUE(same_bits(grads.weights.*weight, again.weights.*weight));
    }
  }
}

TEST_P(DeltaNetKernels, PrefillsAndDecodeStepsGoOnFromEachOthersState) {
  // Each row is prefilled, decodes, is prefilled again and decodes again.
  const std::vector<std::vector<int64_t>> passes = {{70, 1, 2}, {}, {}, {1, 65, 2}, {}, {}};
  const std::vector<int64_t> slots = {3, 1, 4};
  constexpr int64_t kUnusedSlot = 2;
  for (const DeltaNetRule& rule : kRules) {
    SCOPED_TRACE(concat(rule.value_heads, " value heads"));
    const DeltaNetWeights weights = random_weights(rule);
    const detail::RecurrentState state{
        at::zeros({5, rule.value_heads, rule.value_size, rule.key_size}, device),
        random({5, rule.history, rule.channels()}).zero_()};
    state.matrices[detail::RecurrentState::kScratchSlot].fill_(NAN);
    std::vector<std::vector<Tensor>> inputs(slots.size());
    std::vector<std::vector<Tensor>> outputs(slots.size());
    for (const std::vector<int64_t>& prefilled : passes) {
      // A decode step also has two rows that only pad it.
      const Segments rows(prefilled.empty() ? std::vector<int64_t>{1, 1, 1, 2} : prefilled, device);
      detail::RecurrentContext context{.state = state,
                                       .row_slots = upload<int64_t>({3, 1, 4, 0, 0}, device)};
      if (!prefilled.empty())
        context.segments = std::make_shared<DeltaSegments>(rows, slots, rule.history);
      const Tensor input = random({rows.offsets.back(), rule.input_width()});
      const Tensor output = delta_net(input, weights, rule, context);
      EXPECT_TRUE(output.isfinite().all().item<bool>());
      for (size_t row = 0; row < slots.size(); ++row) {
        inputs[row].push_back(rows.of(input, row));
        outputs[row].push_back(rows.of(output, row));
      }
    }
    for (size_t row = 0; row < slots.size(); ++row) {
      const Tensor truth =
          true_delta_net(exact(at::cat(inputs[row])), exact_weights(weights), rule);
      EXPECT_TRUE(close(at::cat(outputs[row]), truth, chained_tolerance())) << row;
      EXPECT_TRUE(close(outputs[row].back()[0], truth[-1], chained_tolerance())) << row;
    }
    EXPECT_FALSE(state.matrices[kUnusedSlot].any().item<bool>());
  }
}

}  // namespace
}  // namespace ebb::testing
