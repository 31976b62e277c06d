#include "memory/inference_memory_manager.h"
#include "memory/trainer_memory_manager_v1.h"
#include "memory/trainer_memory_manager_v3.h"
#include "model/files/weights.h"
#include "optim/layouts.h"
#include "optim/optimizers.h"
#include "tests/memory/manager_contract.h"
#include "tests/support/ranks.h"

namespace ebb::testing {
namespace {

INSTANTIATE_MANAGER_CONTRACT(V1, "v1");
INSTANTIATE_MANAGER_CONTRACT(V2, "v2");
INSTANTIATE_MANAGER_CONTRACT(V3, "v3");
INSTANTIATE_MANAGER_CONTRACT(V4, "v4");

TrainerMemoryInputs inputs_of(TinyTraining& training) {
  return {*training.ddp, *training.optimizer, true, true, at::kBFloat16, 0, training.engine};
}

TEST(Backends, AnUnknownVersionListsTheKnownOnes) {
  EXPECT_REFUSED(find_memory_backend("v9"), InputError, "'v9'; the known ones are v1, v2, v3, v4");
  EXPECT_REFUSED(register_memory_backend("v3", find_memory_backend("v1")), Error, "is taken");
}

TEST(Backends, AutoIsV4OnlyWithExperts) {
  EXPECT_EQ(default_memory_backend(LanguageModel(tiny_config(), at::kFloat).parameters()), "v3");
  EXPECT_EQ(default_memory_backend(TinyTraining({}).model.parameters()), "v4");
}

TEST(Backends, RefuseInputsThatDoNotAgree) {
  TinyTraining training({});
  TinyTraining other({.backend = "v1"});
  const auto with = [&](const std::function<void(TrainerMemoryInputs&)>& change) {
    TrainerMemoryInputs inputs = inputs_of(training);
    change(inputs);
    create_trainer_memory_manager("v3", inputs);
  };
  EXPECT_REFUSED(with([](auto& in) { in.use_distributed_optimizer = false; }), Error,
                 "use_distributed_optimizer is off");
  EXPECT_REFUSED(with([](auto& in) { in.accumulate_allreduce_grads_in_fp32 = false; }), Error,
                 "grads_in_fp32 is off");
  EXPECT_REFUSED(with([](auto& in) { in.params_dtype = at::kHalf; }), Error,
                 "params_dtype is fp16");
  EXPECT_REFUSED(TrainerMemoryManagerV3({*training.ddp, *other.optimizer, true, true, at::kBFloat16,
                                         0, training.engine}),
                 Error, "another model's");
  EXPECT_REFUSED(create_trainer_memory_manager("v4", inputs_of(training)), Error, "layout of v4");
  EXPECT_REFUSED(TrainerMemoryManagerV1{inputs_of(training)}, Error, "param buffer");
  EXPECT_REFUSED(TrainerMemoryManagerV3{inputs_of(other)}, Error, "has none");
  EXPECT_REFUSED(Float16OptimizerWithFloat16Params{*training.ddp}, Error,
                 "use_distributed_optimizer");
  EXPECT_REFUSED(InferenceMemoryManager(training.model.parameters(), 0, training.engine), Error,
                 "DDP wrapper");
}

/// The bytes per parameter that each of `ranks` holds, by the system's count of resident pages.
double measured_bytes_per_parameter(const std::string& backend, int ranks, bool distributed) {
  double most = 0;
  std::mutex mutex;
  on_ranks(ranks, [&](const Rank& rank) {
    ParameterSet parameters(at::kBFloat16);
    for (int i = 0; i < 4; ++i) parameters.add(concat("w", i), {501, 1001});
    CopyEngine engine(at::kCPU);
    DistributedDataParallel ddp(parameters, find_memory_backend(backend).layout,
                                {distributed, true, 3}, {rank.world});
    const auto optimizer = create_optimizer(ddp);
    const auto manager = create_trainer_memory_manager(
        backend, {ddp, *optimizer, distributed, true, at::kBFloat16, 3, engine});
    optimizer->step(1);
    std::vector<const Region*> regions;
    for (const State state : kOrderIn) {
      std::ranges::copy(manager->regions(state), std::back_inserter(regions));
    }
    const std::scoped_lock lock(mutex);
    most = std::max(most, static_cast<double>(measured_bytes(at::kCPU, regions)) /
                              static_cast<double>(parameters.numel()));
  });
  return most;
}

TEST(Backends, AShardedOptimizerTakesSixPlusTwelveOverDBytes) {
  for (const char* backend : {"v1", "v2", "v3", "v4"}) {
    EXPECT_NEAR(measured_bytes_per_parameter(backend, 2, false), 18, 0.02) << backend;
    for (const int ranks : {1, 2, 3, 4}) {
      EXPECT_NEAR(measured_bytes_per_parameter(backend, ranks, true), 6 + 12.0 / ranks, 0.02)
          << backend;
    }
  }
}

// Ranks 0 and 2 hold one set of experts, and ranks 1 and 3 another.
TEST(TrainerMemoryManagerV4, ShardsExpertsOverTheRanksThatHoldThem) {
  on_ranks(4, [](const Rank& rank) {
    const int set = rank.world.rank() % 2;
    const DataGroups groups{rank.world,
                            rank.join(concat("experts ", set), rank.world.rank() / 2, 2)};
    EXPECT_REFUSED(TinyTraining({.backend = "v3", .groups = groups}), Error, "Use v4");
    TinyTraining training({.backend = "v4", .groups = groups});
    double shard_bytes = 0;
    for (Parameter& parameter : training.model.parameters()) {
      if (parameter.traits.expert) parameter.weight.mul_(1 + set);
      shard_bytes +=
          static_cast<double>(parameter.weight.nbytes()) / (parameter.traits.expert ? 2 : 4);
    }
    training.step(0);
    const Tensor before = all_weights(training.model.parameters());
    training.manager->offload_weights();
    EXPECT_NEAR(training.engine.host_store().used_bytes(), shard_bytes, 0.05 * shard_bytes);
    training.manager->onload_weights();
    EXPECT_TRUE(same_bits(all_weights(training.model.parameters()), before));
    EXPECT_TRUE(same_bits(groups.expert.sum(before), before * 2));
    EXPECT_FALSE(close(groups.dense.sum(before), before * 4, 0.1));
  });
}

TEST(Backends, AManagerThatShardsFrozenExpertsOverAllRanksIsRefusedWhateverItsLayout) {
  register_memory_backend("x", MemoryBackend::of<BufferLayoutV4, TrainerMemoryManagerV3>());
  on_ranks(2, [](const Rank& rank) {
    EXPECT_REFUSED(TinyTraining({.backend = "x", .groups = {rank.world, Group()}}), InputError,
                   "x would shard the offloaded expert layers.1.mlp.down.weight over 2 ranks");
  });
}

TEST(InferenceMemoryManager, StoresOneShardOfAFrozenModelOnce) {
  on_ranks(3, [](const Rank& rank) {
    CopyEngine engine(at::kCPU);
    LanguageModel model(tiny_config(), at::kBFloat16);
    InferenceMemoryManager manager(model.parameters(), 0.02, engine, rank.world);
    randomize_weights(model, {0});
    const Tensor before = all_weights(model.parameters());
    const int64_t shard = manager.resident_bytes() / 3;
    for (int cycle = 0; cycle < 2; ++cycle) {
      manager.offload_weights();
      EXPECT_EQ(manager.resident_bytes(), 0);
      manager.onload_weights();
    }
    EXPECT_TRUE(same_bits(all_weights(model.parameters()), before));
    EXPECT_EQ(engine.host_store().used_bytes(), shard);
    EXPECT_EQ(engine.moved_bytes(), 3 * shard);  // Out once, and in twice.
  });
}

}  // namespace
}  // namespace ebb::testing
