#include "kernels/adamw.h"
#include "kernels/compact_state.h"
#include "tests/kernels/kernel_test.h"

namespace ebb::testing {
namespace {

using detail::StoredMoments;

constexpr int64_t kCount = 2531;
constexpr int64_t kPhase = 5;

/// One tensor's weights and optimizer state. `form` is the moments' dtype, and kByte for codes.
struct State {
  State(const Tensor& start, at::ScalarType form, bool remainders)
      : weight(start.clone()),
        main(start.scalar_type() == at::kFloat ? weight
             : remainders                      ? at::zeros_like(start, at::kShort)
                                               : start.to(at::kFloat)),
        moments{at::zeros_like(start, form == at::kByte ? at::kChar : form),
                at::zeros_like(start, form)} {
    if (form != at::kByte) return;
    moments.scales =
        at::zeros({divide_up(kPhase + start.numel(), 16)}, start.options().dtype(at::kInt));
    moments.phase = kPhase;
  }

  void step(const Tensor& grad, const AdamWStep& settings, Range range = {0, kCount}) const {
    StoredMoments part = moments.part(range);
    if (!part.scales.defined()) part.phase = 0;
    adamw({part_of(weight, range), part_of(grad, range), part_of(main, range), part.exp_avg,
           part.exp_avg_sq, part.scales, part.phase},
          settings);
  }

  Tensor main_weights() const {
    return main.scalar_type() == at::kShort ? detail::join_weights(weight, main) : main.cpu();
  }

  Tensor all() const {
    const auto [mean, square] = detail::decode_moments(moments);
    return at::cat({weight.to(at::kCPU, at::kFloat), main_weights(), mean, square});
  }

  Tensor weight, main;
  StoredMoments moments;
};

using CompactKernels = KernelTest;
INSTANTIATE_KERNEL_TEST(CompactKernels);

TEST_P(CompactKernels, RemaindersLoseNoBitOfTheMainWeights) {
  if (dtype != at::kBFloat16) GTEST_SKIP() << "only bf16 weights have remainders";
  const Tensor start = random({kCount});
  const State whole(start, at::kFloat, /*remainders=*/false);
  const State split(start, at::kFloat, /*remainders=*/true);
  for (int64_t step = 1; step <= 5; ++step) {
    const Tensor grad = at::randn({kCount}).to(device);
    for (const State& state : {whole, split}) {
      state.step(grad, {.lr = 1e-3, .weight_decay = 0.1, .step = step});
    }
  }
  EXPECT_TRUE(same_bits(split.main_weights(), whole.main_weights()));
  const auto error = [](const State& state) {
    return (state.weight.cpu() - state.main_weights()).abs();
  };
  EXPECT_TRUE(same_bits(error(split), error(whole)));  // PyTorch rounds to the nearest too.
}

TEST(Remainders, HoldTiesInfinitiesAndZerosAndKeepANan) {
  const Tensor main =
      at::tensor({0x3F808000, 0x3F818000, -0x407F8000, 0x7F800000, 0x7F7FFFFF, 0, INT32_MIN, 1},
                 at::kInt)
          .view(at::kFloat);
  const auto [weights, remainders] = detail::split_weights(main);
  EXPECT_TRUE(detail::join_weights(weights, remainders).view(at::kInt).equal(main.view(at::kInt)));
  EXPECT_THAT(to_vector<float>(weights.slice(0, 0, 3)),
              ::testing::ElementsAre(1 + 0x1p-7, 1 + 0x1p-6, -1 - 0x1p-7));
  const Tensor nan = at::tensor({0x7FFFFFFF}, at::kInt).view(at::kFloat);
  EXPECT_TRUE(detail::split_weights(nan).first.isnan().item<bool>());
}

// Neighbours' gradients differ a thousandfold, and they fade, which rounding to the nearest would
// keep the second moments from following.
TEST_P(CompactKernels, SmallMomentsFollowAdamInFp64) {
  const Tensor start = random({kCount}, 0.02);
  const Tensor sizes = at::pow(10.0, -3 * at::rand({kCount}));
  const std::vector<State> states = {{start, at::kBFloat16, dtype == at::kBFloat16},
                                     {start, at::kByte, dtype == at::kBFloat16}};
  Tensor mean = at::zeros({kCount}, at::kDouble);
  Tensor square = mean.clone();
  Tensor moved = mean.clone();
  for (int64_t step = 1; step <= 300; ++step) {
    const Tensor grad = (at::randn({kCount}) + 0.2) * sizes * (step <= 30 ? 1 : 0.05);
    mean = 0.9 * mean + 0.1 * grad;
    square = 0.999 * square + 0.001 * grad * grad;
    moved -= 1e-5 * mean / (1 - std::pow(0.9, step)) /
             ((square / (1 - std::pow(0.999, step))).sqrt() + 1e-8);
    for (const State& state : states) state.step(grad.to(device), {.lr = 1e-5, .step = step});
  }
  for (const State& state : states) {
    const bool codes = state.moments.scales.defined();
    EXPECT_TRUE(close(state.main_weights() - start.cpu(), moved, codes ? 0.05 : 0.01));
    const Tensor ratio = detail::decode_moments(state.moments).second / square;
    EXPECT_NEAR(ratio.mean().item<double>(), 1, codes ? 0.03 : 0.01);
  }
}

TEST_P(CompactKernels, PiecesAndTwoPassesChangeNoBit) {
  for (const at::ScalarType form : {at::kFloat, at::kBFloat16, at::kByte}) {
    const Tensor start = random({kCount});
    const State at_once(start, form, dtype == at::kBFloat16);
    const State in_parts(start, form, dtype == at::kBFloat16);
    for (int64_t step = 1; step <= 3; ++step) {
      const Tensor grad = random({kCount}).masked_fill(at::arange(kCount, device) < 40, 0);
      at_once.step(grad, {.lr = 0.1, .step = step});
      for (const bool weights : {true, false}) {
        for (const Range piece : {Range{0, 11}, Range{11, 1051}, Range{1051, kCount}}) {
          in_parts.step(
              grad,
              {.lr = 0.1, .step = step, .writes_weights = weights, .writes_moments = !weights},
              piece);
        }
      }
    }
    EXPECT_TRUE(same_bits(in_parts.all(), at_once.all())) << form;
    EXPECT_TRUE(same_bits(at_once.weight.slice(0, 0, 40), start.slice(0, 0, 40))) << form;
  }
}

TEST_P(CompactKernels, ANormInPiecesHasTheBitsOfTheWhole) {
  const Tensor values = random({9 * detail::kNormRow + 78}).slice(0, 1);
  EXPECT_TRUE(close(squared_norm(values), exact(values).detach().square().sum(), 1e-6));
  std::vector<Tensor> norms;
  for (const Tensor& piece : values.split(4 * detail::kNormRow)) {
    norms.push_back(detail::row_norms(piece.clone()));
  }
  EXPECT_EQ(detail::sum_of_squares(at::cat(norms), values.numel()).item<double>(),
            squared_norm(values).item<double>());
}

}  // namespace
}  // namespace ebb::testing
