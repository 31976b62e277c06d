#include "optim/sharded_parameters.h"

#include "model/files/weights.h"
#include "model/naming.h"
#include "optim/optimizers.h"
#include "tests/support/devices.h"
#include "tests/support/ranks.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {
namespace {

ModelConfig six_layers() {
  ModelConfig config = tiny_config();
  config.layers = 6;
  config.windows.assign(6, 0);
  config.tied_embeddings = false;
  return config;
}

std::vector<size_t> units_under(const WrapOptions& options,
                                const ModelConfig& config = six_layers()) {
  LanguageModel model(config, at::kFloat);
  std::vector<size_t> counts;
  for (const UnitSequence& units : wrap(model, options)) counts.push_back(units.size());
  return counts;
}

TEST(WrapPolicies, CutByClassBySizeByAdapterOrNotAtAll) {
  using Policy = WrapOptions::Policy;
  using ::testing::ElementsAre;
  EXPECT_THAT(units_under({}), ElementsAre(8, 0, 0));
  EXPECT_THAT(units_under({.layer_class = "Mlp"}), ElementsAre(14, 0, 0));
  EXPECT_THAT(units_under({.policy = Policy::kSize, .min_parameters = 30'000}),
              ElementsAre(4, 0, 0));
  EXPECT_THAT(units_under({.policy = Policy::kDisabled}), ElementsAre(0, 0, 1));
  ModelConfig adapted = six_layers();
  adapted.lora = {2, 2, {"attention.query", "attention.value", "mlp.down"}};
  EXPECT_THAT(units_under({.policy = Policy::kLora}, adapted), ElementsAre(8, 12, 0));
  EXPECT_THAT(units_under({.further_classes = {"SelfAttention"}}), ElementsAre(14, 0, 0));
  EXPECT_THAT(
      units_under({.policy = Policy::kSize, .min_parameters = 30'000, .lora_units = true}, adapted),
      ElementsAre(4, 12, 0));
}

struct ShardedTraining {
  explicit ShardedTraining(const Group& world)
      : model(six_layers(), at::kBFloat16, RankGrid::over(world, {})),
        sharded(model.parameters(), wrap(model, {}), {world}),
        ddp(sharded.shards(), find_memory_backend("v3").layout, {}, {.all = world}),
        optimizer(ddp),
        manager(create_trainer_memory_manager(
            "v3", {ddp, optimizer, false, true, at::kBFloat16, 0, engine})) {
    sharded.take_gradients();
    randomize_weights(model, {0});
  }

  void backward(uint64_t seed) {
    ddp.backward(sequence_logprobs(model, tiny_sequence(9, seed)).sum(), /*last_microbatch=*/false);
    sharded.release_all();
  }

  CopyEngine engine{at::kCPU};
  LanguageModel model;
  ShardedParameters sharded;
  DistributedDataParallel ddp;
  Float16OptimizerWithFloat16Params optimizer;
  std::unique_ptr<BaseTrainerMemoryManager> manager;
};

TEST(FullSharding, AtMostTwoUnitsAreWholeAtOnce) {
  on_ranks(3, [](const Rank& rank) {
    ShardedTraining training(rank.world);
    const int64_t whole = 2 * training.model.parameters().numel();
    EXPECT_EQ(training.sharded.gathered_bytes(), 0);
    EXPECT_NEAR(2 * training.sharded.shards().numel(), whole / 3.0, 0.01 * whole);
    int64_t most = 0;
    for (Parameter& parameter : training.model.parameters()) {
      if (!parameter.on_use) continue;
      parameter.on_use = [&, use = parameter.on_use](bool with_grad) {
        use(with_grad);
        most = std::max(most, training.sharded.gathered_bytes());
      };
    }
    training.backward(rank.world.rank());
    constexpr int64_t kBlock = 40 * 128 + 128 + 64 * 40 + 3 * 72 * 40 + 2 * 40;
    EXPECT_EQ(most, 2 * 2 * kBlock);
    EXPECT_EQ(training.sharded.gathered_bytes(), 0);
  });
}

TEST(FullSharding, EveryShardCanLeaveInTheMiddleOfAStep) {
  on_ranks(2, [](const Rank& rank) {
    const auto weights_after = [&](bool offloads) {
      ShardedTraining training(rank.world);
      BaseTrainerMemoryManager& manager = *training.manager;
      for (uint64_t part = 0; part < 4; ++part) {
        training.backward(2 * part + rank.world.rank());
        if (offloads) {
          manager.offload_grad_buffers();
          manager.offload_main_weights();
          manager.offload_optimizer_states();
          manager.offload_weights();
          EXPECT_EQ(manager.resident_bytes(), 0);
          EXPECT_REFUSED(training.backward(0), Error, "offloaded");
          manager.onload_weights();
          manager.build_grad_buffers();
          manager.onload_main_weights();
          manager.onload_optimizer_states();
        }
        if (part % 2 == 1) training.optimizer.step(1e-2);
      }
      return all_weights(training.sharded.shards());
    };
    EXPECT_TRUE(same_bits(weights_after(true), weights_after(false)));
  });
}

// A use of a weight or of its gradient is what starts a unit's all-gathers and reduce-scatters.
void expect_the_same_uses_without_rows(bool biases, const std::optional<LoraConfig>& lora) {
  std::array<std::vector<std::string>, 2> uses;
  on_ranks(2, [&](const Rank& rank) {
    ModelConfig config = tiny_config();
    config.experts = {.count = 4, .per_token = 1, .mlp_size = 16, .in_layer = {true, true}};
    config.experts->biases = biases;
    config.lora = lora;
    const RankGrid grid = RankGrid::over(rank.world, {.expert = 2});
    LanguageModel model(config, at::kFloat, grid);
    ShardedParameters sharded(model.parameters(), wrap(model, {.layer_class = "Mlp"}),
                              {grid.data, grid.expert_data});
    DistributedDataParallel ddp(sharded.shards(), find_memory_backend("v4").layout, {},
                                {.all = rank.world});
    sharded.take_gradients();
    randomize_weights(model, {0});
    std::vector<std::string>& own = uses.at(rank.world.rank());
    for (Parameter& parameter : model.parameters()) {
      if (!parameter.on_use) continue;
      // With equal scores for all experts, every token goes to the same one.
      if (parameter.name.ends_with("router.weight")) parameter.shard->weight.zero_();
      parameter.on_use = [&, use = parameter.on_use](bool with_grad) {
        own.push_back(parameter.name + (with_grad ? " gradient" : ""));
        use(with_grad);
      };
    }
    ddp.backward(sequence_logprobs(model, tiny_sequence(9, rank.world.rank())).sum(), false);
    sharded.release_all();

    int64_t has_rows = 0;
    for (const Parameter& shard : sharded.shards()) {
      if (shard.traits.expert && shard.main_grad.defined() && shard.main_grad.any().item<bool>())
        has_rows = 1;
    }
    EXPECT_EQ(rank.world.min(has_rows), 0);
    EXPECT_EQ(rank.world.max(has_rows), 1);
  });
  EXPECT_EQ(uses[0], uses[1]);
}

TEST(FullSharding, ARankWithoutRoutedRowsUsesItsWeightsInTheSameOrder) {
  expect_the_same_uses_without_rows(/*biases=*/false, std::nullopt);
  expect_the_same_uses_without_rows(/*biases=*/true, std::nullopt);
  expect_the_same_uses_without_rows(
      /*biases=*/true,
      LoraConfig{4, 4, {std::string(detail::kExpertsGateUp), std::string(detail::kExpertsDown)}});
}

}  // namespace
}  // namespace ebb::testing
