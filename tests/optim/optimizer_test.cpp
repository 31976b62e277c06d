#include <numbers>

#include "optim/optimizers.h"
#include "optim/schedule.h"
#include "tests/support/devices.h"
#include "tests/support/ranks.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {
namespace {

class EachBackend : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Optim, EachBackend, ::testing::Values("v1", "v2", "v3", "v4"),
                         [](const auto& test) { return test.param; });

Tensor all_grads(const TinyTraining& training) {
  std::vector<Tensor> grads;
  for (const Parameter& parameter : training.model.parameters()) {
    if (parameter.main_grad.defined()) {
      grads.push_back(parameter.main_grad.flatten().to(at::kFloat));
    }
  }
  return at::cat(grads);
}

TEST_P(EachBackend, ReducesDuringTheLastBackwardPassUnlessItIsV1) {
  TinyTraining training({.backend = GetParam()});
  const auto loss = [&] { return sequence_logprobs(training.model, tiny_sequence(5, 0)).sum(); };
  // The tied embeddings get their last gradient at the very end.
  Parameter& embeddings =
      *std::ranges::find(training.model.parameters(), "tokens.weight", &Parameter::name);
  std::vector<size_t> started_before_the_end;
  embeddings.on_ready = [&, check_in = embeddings.on_ready] {
    started_before_the_end.push_back(training.ddp->reductions_started());
    check_in();
  };
  training.ddp->backward(loss(), false);
  training.ddp->backward(loss(), true);
  const size_t buckets = training.ddp->buckets().size();
  EXPECT_EQ(buckets > 2, GetParam() != "v1");
  EXPECT_THAT(started_before_the_end, ::testing::ElementsAre(0, buckets - 1));
  EXPECT_EQ(training.ddp->reductions_started(), GetParam() == "v1" ? 0 : buckets);
  EXPECT_REFUSED(training.ddp->backward(loss(), false), Error, "the last microbatch has been");
}

TEST_P(EachBackend, SixteenBitGradientsOnRanksAreWithinFivePercent) {
  TinyTraining exact({.dtype = at::kFloat});
  exact.backward(0);
  on_ranks(2, [&](const Rank& rank) {
    for (const at::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
      for (const bool fp32_grads : {true, false}) {
        TinyTraining training({.backend = GetParam(),
                               .dtype = dtype,
                               .distributed = false,
                               .fp32_grads = fp32_grads,
                               .groups = {rank.world}});
        training.backward(0);
        training.ddp->finish_grad_sync();
        EXPECT_EQ(training.ddp->buckets()[0]->grads().scalar_type(),
                  fp32_grads ? at::kFloat : dtype);
        EXPECT_TRUE(close(all_grads(training), all_grads(exact), 0.05));
      }
    }
  });
}

// With two ranks a sum has only one order, so sharding must not change a bit.
TEST_P(EachBackend, AShardedStepGivesEveryRankTheWholeStepsWeights) {
  on_ranks(2, [&](const Rank& rank) {
    for (const bool fp32_grads : {true, false}) {
      TrainingSetup setup{.backend = GetParam(), .fp32_grads = fp32_grads, .groups = {rank.world}};
      TinyTraining sharded(setup);
      setup.distributed = false;
      TinyTraining whole(setup);
      const Tensor start = all_weights(whole.model.parameters());
      for (int step = 0; step < 2; ++step) {
        EXPECT_EQ(sharded.step(step).grad_norm, whole.step(step).grad_norm);
      }
      EXPECT_TRUE(same_bits(all_weights(sharded.model.parameters()),
                            all_weights(whole.model.parameters())));
      EXPECT_FALSE(close(all_weights(whole.model.parameters()), start, 0.01));
    }
  });
}

TEST_P(EachBackend, AnOverflowOnOneRankMakesAllSkipAndLowerTheScale) {
  on_ranks(3, [&](const Rank& rank) {
    for (const bool distributed : {false, true}) {
      TinyTraining training(
          {.backend = GetParam(),
           .dtype = at::kHalf,
           .distributed = distributed,
           .groups = {rank.world},
           .optimizer = {.loss_scale = LossScaleOptions{.initial = 1024, .hysteresis = 1}}});
      EXPECT_FALSE(training.step(0).skipped);
      const Tensor before = training.all_state();
      if (rank.world.rank() == 1) {
        training.ddp->backward(sequence_logprobs(training.model, tiny_sequence(4, 0)).sum() * 1e9,
                               false);
      }
      EXPECT_TRUE(training.step(1).skipped);
      EXPECT_EQ(training.optimizer->loss_scale(), 512);
      EXPECT_TRUE(same_bits(training.all_state(), before));

      const double norm = training.step(0).grad_norm;
      TinyTraining unscaled({.dtype = at::kFloat});
      unscaled.step(0);
      EXPECT_NEAR(norm, unscaled.step(0).grad_norm, 0.05 * norm);
      EXPECT_EQ(training.optimizer->steps_taken(), 2);
    }
  });
}

TEST(Optimizer, MainWeightsKeepUpdatesThatBf16WouldLose) {
  ParameterSet parameters(at::kBFloat16);
  Parameter& weight = parameters.add("weight", {4});
  DistributedDataParallel ddp(parameters, find_memory_backend("v3").layout);
  const auto optimizer = create_optimizer(ddp);
  weight.weight.fill_(1);
  for (int step = 0; step < 250; ++step) {
    weight.main_grad.fill_(0.1);
    optimizer->step(1e-3);  // With a constant gradient, Adam moves by its rate.
  }
  EXPECT_EQ(weight.weight[0].item<float>(), 0.75F);
}

TEST(LossScaler, BacksOffAfterTheHysteresisAndGrowsAfterAWindow) {
  LossScaler scaler({.initial = 8, .least = 2, .hysteresis = 2, .window = 3});
  std::vector<double> scales;
  for (const bool overflowed : {true, false, true, true, true, false, false, false, true}) {
    scaler.update(overflowed);
    scales.push_back(scaler.scale());
  }
  EXPECT_THAT(scales, ::testing::ElementsAre(8, 8, 4, 2, 2, 2, 2, 4, 4));
}

TEST(RateSchedule, WarmsUpAndDecays) {
  const auto rates = [](RateSchedule::Decay decay) {
    std::vector<double> all(6);
    for (int step = 1; step <= 6; ++step) all[step - 1] = RateSchedule{10, 2, decay, 2}.at(step, 6);
    return all;
  };
  const auto near = [](const std::vector<double>& expected) {
    return ::testing::Pointwise(::testing::DoubleNear(1e-12), expected);
  };
  EXPECT_THAT(rates(RateSchedule::Decay::kConstant), near({5, 10, 10, 10, 10, 10}));
  EXPECT_THAT(rates(RateSchedule::Decay::kLinear), near({5, 10, 10, 8, 6, 4}));
  EXPECT_THAT(rates(RateSchedule::Decay::kCosine),
              near({5, 10, 10, 6 + 2 * std::numbers::sqrt2, 6, 6 - 2 * std::numbers::sqrt2}));
}

}  // namespace
}  // namespace ebb::testing
