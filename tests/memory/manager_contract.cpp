#include "tests/memory/manager_contract.h"

#include "core/random.h"
#include "memory/moment_prefetch.h"
#include "model/files/weights.h"
#include "tests/support/ranks.h"
#include "tests/support/stream_checker.h"

namespace ebb::testing {

std::vector<ContractCase> ManagerContract::cases(const std::string& backend) {
  std::vector<ContractCase> all;
  for (const bool distributed : {false, true}) {
    all.insert(all.end(), {{backend, "cpu", 1, distributed},
                           {backend, "cpu", 2, distributed},
                           {backend, "cuda", 1, distributed}});
  }
  return all;
}

std::string ManagerContract::name_of(const ::testing::TestParamInfo<ContractCase>& test) {
  return concat(test.param.device, "_x", test.param.ranks,
                test.param.distributed ? "_sharded" : "_whole");
}

void ManagerContract::on_each_rank(const std::function<void(const TrainingSetup&)>& body) {
  const ContractCase& param = GetParam();
  on_ranks(param.ranks, [&](const Rank& rank) {
    body({.backend = param.backend,
          .device = open_device(param.device),
          .distributed = param.distributed,
          .groups = {rank.world}});
  });
}

namespace {

using States = std::vector<State>;
const States kAllStates = {State::kWeights, State::kGradBuffers, State::kMainWeights,
                           State::kOptimizerStates};

void offload(TinyTraining& training, const States& states) {
  for (const State state : kOrderOut) {
    if (std::ranges::count(states, state) > 0) training.manager->offload(state);
  }
  training.engine.finish_releases();
}

void onload(TinyTraining& training, const States& states) {
  for (const State state : states) training.manager->onload(state);
}

/// The bytes of one state that a rank holds, before any padding.
int64_t expected_bytes(const TinyTraining& training, State state, const TrainingSetup& setup) {
  int64_t weight_bytes = 0;
  int64_t trained = 0;
  for (const Parameter& parameter : training.model.parameters()) {
    weight_bytes += parameter.weight.numel() * parameter.weight.element_size();
    trained += parameter.traits.trainable ? parameter.weight.numel() : 0;
  }
  const int64_t own = trained / (setup.distributed ? setup.groups.dense.size() : 1);
  return std::map<State, int64_t>{{State::kWeights, weight_bytes},
                                  {State::kGradBuffers, 4 * trained},
                                  {State::kMainWeights, 4 * own},
                                  {State::kOptimizerStates, 8 * own}}
      .at(state);
}

TEST_P(ManagerContract, OffloadingChangesNoBit) {
  on_each_rank([](const TrainingSetup& setup) {
    TinyTraining twin(setup);
    for (int step = 0; step < 3; ++step) twin.step(step);
    std::vector<States> switches = {kAllStates};
    for (const State state : kAllStates) switches.push_back({state});
    for (const States& states : switches) {
      TinyTraining training(setup);
      for (int step = 0; step < 3; ++step) {
        training.step(step);
        offload(training, states);
        onload(training, states);
      }
      EXPECT_TRUE(same_bits(training.all_state(), twin.all_state())) << state_name(states.back());
    }
  });
}

TEST_P(ManagerContract, ReleasesTheExpectedBytes) {
  on_each_rank([](const TrainingSetup& setup) {
    TinyTraining training(setup);
    training.step(0);
    offload(training, kAllStates);  // The first pinning makes the driver take memory of its own.
    onload(training, kAllStates);
    for (const State state : kAllStates) {
      SCOPED_TRACE(state_name(state));
      const std::set<const Region*> held = training.manager->regions(state);
      const std::vector<const Region*> regions(held.begin(), held.end());
      const int64_t before = measured_bytes(setup.device, regions);
      const int64_t counted_before = training.manager->resident_bytes();
      offload(training, {state});
      EXPECT_EQ(before - measured_bytes(setup.device, regions), paged_bytes(regions));
      const int64_t released = counted_before - training.manager->resident_bytes();
      const int64_t unpadded = expected_bytes(training, state, setup);
      EXPECT_THAT(released, ::testing::AllOf(::testing::Ge(unpadded),
                                             ::testing::Le(unpadded + unpadded / 10)));
    }
    EXPECT_EQ(training.manager->resident_bytes(), 0);
  });
}

TEST_P(ManagerContract, RandomCallsMatchATwinThatNeverOffloads) {
  const auto checker = detail::StreamChecker::on(GetParam().device);
  on_each_rank([](const TrainingSetup& setup) {
    for (uint64_t seed = 0; seed < 3; ++seed) {
      TinyTraining twin(setup);
      TinyTraining training(setup);
      const auto need = [&](const States& states) {
        for (const State state : states) {
          if (!training.manager->resident(state)) training.manager->onload(state);
        }
      };
      const auto shuffle_states = [&](RandomKey key, const States& movable) {
        for (int64_t call = key.below(6); call > 0; --call) {
          const State state = movable[key.at(call).below(std::ssize(movable))];
          training.manager->resident(state) ? training.manager->offload(state)
                                            : training.manager->onload(state);
        }
      };
      for (int step = 0; step < 6; ++step) {
        const RandomKey key = RandomKey{seed}.at(step);
        shuffle_states(key.at("before backward"), kAllStates);
        need({State::kWeights, State::kGradBuffers});
        training.backward(step);
        shuffle_states(key.at("before step"),
                       {State::kWeights, State::kMainWeights, State::kOptimizerStates});
        need(kAllStates);
        EXPECT_EQ(training.optimizer->step(1e-2).grad_norm, twin.step(step).grad_norm)
            << "seed " << seed;
      }
      EXPECT_TRUE(same_bits(training.all_state(), twin.all_state())) << "seed " << seed;
    }
  });
}

TEST_P(ManagerContract, WaitsForSlowStreams) {
  const auto checker = detail::StreamChecker::on(GetParam().device);
  on_each_rank([](const TrainingSetup& setup) {
    TinyTraining twin(setup);
    TinyTraining training(setup);
    const std::vector<Stream> streams = {training.engine.compute(), training.engine.outbound(),
                                         training.engine.inbound()};
    for (int step = 0; step < 4; ++step) {
      training.step(step);
      delay(streams[step % streams.size()], setup.device);
      for (const State state : kAllStates) training.manager->offload(state);
      onload(training, kAllStates);
    }
    const Tensor state = training.all_state();
    for (int step = 0; step < 4; ++step) twin.step(step);
    EXPECT_TRUE(same_bits(state, twin.all_state()));
  });
}

TEST_P(ManagerContract, AStreamedStepChangesNoBitWhicheverStreamIsSlow) {
  const auto checker = detail::StreamChecker::on(GetParam().device);
  on_each_rank([](TrainingSetup setup) {
    TinyTraining twin(setup);
    for (int step = 0; step < 4; ++step) twin.step(step);
    for (const size_t kept : {0, 1}) {
      setup.streaming = {
          .piece_elements = 1001, .kept_main_weights = kept, .kept_optimizer_states = 2 * kept};
      TinyTraining training(setup);
      const std::vector<Stream> streams = {training.engine.compute(), training.window->inbound(),
                                           training.window->outbound()};
      for (int step = 0; step < 4; ++step) {
        training.backward(step);
        delay(streams[step % streams.size()], setup.device);
        training.optimizer->step(1e-2);
      }
      for (const State state : {State::kMainWeights, State::kOptimizerStates}) {
        const size_t resident =
            std::ranges::count_if(training.manager->regions(state), &Region::resident);
        EXPECT_EQ(resident, std::min(training.ddp->buckets().size(),
                                     state == State::kMainWeights ? kept : 2 * kept));
        if (!training.manager->resident(state)) training.manager->onload(state);
      }
      EXPECT_TRUE(same_bits(training.all_state(), twin.all_state()));
    }
  });
}

/// Whether the backend keeps its weights in FlatTensors, as streaming and the disk need.
bool can_stream(const TrainingSetup& setup) {
  const TinyTraining training(setup);
  return std::ranges::all_of(training.manager->regions(State::kWeights), FlatTensors::of);
}

TEST_P(ManagerContract, LayerWindowsTheDiskAndADeferredWriteBackChangeNoBit) {
  const auto checker = detail::StreamChecker::on(GetParam().device);
  const TempDir folder;
  on_each_rank([&](TrainingSetup plain) {
    if (!can_stream(plain)) return;
    plain.config.layers = 4;
    plain.config.windows.assign(4, 0);
    plain.optimizer.stores_remainders = true;
    const std::vector<std::tuple<LayerStreaming, bool, MomentPrecision>> cases = {
        {{.weights = true}, false, MomentPrecision::kFp32},
        {{.kept_grad_buckets = 2}, false, MomentPrecision::kBf16},
        {{.weights = true, .kept_grad_buckets = 0, .prefetches = false},
         true,
         MomentPrecision::kInt8},
        {{}, true, MomentPrecision::kInt8}};
    for (const auto& [layers, on_disk, moments] : cases) {
      plain.config.tied_embeddings = !plain.config.tied_embeddings;
      plain.optimizer.moments = moments;
      TrainingSetup setup = plain;
      setup.streaming = {
          .piece_elements = 5000, .kept_main_weights = 1, .kept_optimizer_states = 0};
      setup.layers = layers;
      setup.disk = on_disk ? folder.path() : fs::path();
      TinyTraining twin(plain);
      TinyTraining training(setup);
      training.optimizer->defer_write_back(!layers.any());
      for (int step = 0; step < 2; ++step) {
        delay(step == 0 ? training.engine.compute() : training.window->outbound(), setup.device);
        EXPECT_EQ(training.step(step).grad_norm, twin.step(step).grad_norm);
        offload(training, {State::kLayerWindow, State::kGradBuffers});
        onload(training, {State::kGradBuffers, State::kLayerWindow});
      }
      EXPECT_TRUE(same_bits(training.held_state(), twin.held_state()));
      EXPECT_EQ(std::ranges::none_of(training.manager->regions(State::kWeights), &Region::resident),
                layers.weights);
      EXPECT_EQ(training.engine.disk_bytes() > 0, on_disk);
    }
  });
}

TEST_P(ManagerContract, PrefetchedMomentsChangeNoBitAndAreCopiedOnlyOnce) {
  const auto checker = detail::StreamChecker::on(GetParam().device);
  on_each_rank([](TrainingSetup plain) {
    for (const MomentPrecision moments : {MomentPrecision::kFp32, MomentPrecision::kInt8}) {
      plain.optimizer.moments = moments;
      TrainingSetup setup = plain;
      setup.streaming = {.piece_elements = 500, .kept_main_weights = 1, .kept_optimizer_states = 0};
      TinyTraining twin(setup);
      TinyTraining training(setup);
      const CopyEngine::Lane lane{"early", Stream::create(setup.device)};
      const bool is_sharded = setup.distributed && GetParam().ranks > 1;
      // A step that writes its moments at once cannot use the copies.
      const std::vector<std::pair<int64_t, bool>> steps = {
          {9000, true}, {INT64_MAX, true}, {9000, false}, {0, true}, {9000, true}};
      for (int step = 0; const auto& [room, defers] : steps) {
        const int64_t moved_before = training.engine.moved_bytes() - twin.engine.moved_bytes();
        twin.optimizer->defer_write_back(defers);
        training.optimizer->defer_write_back(defers);
        detail::MomentPrefetch prefetch(*training.optimizer, training.engine, lane);
        delay(step % 2 == 0 ? lane.stream : training.window->outbound(), setup.device);
        prefetch.fill(room);
        const int64_t held = prefetch.held_bytes();
        EXPECT_EQ(held > 0, room > 0);
        EXPECT_LE(held, room);
        EXPECT_EQ(training.step(step).grad_norm, twin.step(step).grad_norm);
        EXPECT_EQ(training.engine.moved_bytes() - twin.engine.moved_bytes() - moved_before,
                  defers && !is_sharded ? 0 : held);
        ++step;
      }
      EXPECT_TRUE(same_bits(training.held_state(), twin.held_state()));
    }
  });
}

TEST_P(ManagerContract, EveryWeightLeavesAndComesBack) {
  on_each_rank([](const TrainingSetup& setup) {
    const at::NoGradGuard no_grad;
    TinyTraining training(setup);
    const Tokens tokens = tiny_sequence(9, 0);
    const Tensor before = sequence_logprobs(training.model, tokens);
    training.manager->offload_weights();
    for (const Parameter& parameter : training.model.parameters()) {
      EXPECT_FALSE(is_resident(parameter.weight)) << parameter.name;
    }
    EXPECT_REFUSED(sequence_logprobs(training.model, tokens), Error, "offloaded");
    training.manager->onload_weights();
    EXPECT_TRUE(same_bits(sequence_logprobs(training.model, tokens), before));
  });
}

TEST_P(ManagerContract, KeepsGradientsThatNoStepHasUsed) {
  on_each_rank([](const TrainingSetup& setup) {
    TinyTraining training(setup);
    training.backward(0);
    EXPECT_REFUSED(training.manager->free_grad_buffers(), Error, "being accumulated");
    EXPECT_EQ(training.optimizer->step(0).grad_norm, TinyTraining(setup).step(0).grad_norm);

    for (const auto& bucket : training.ddp->buckets()) bucket->grads().fill_(7);
    training.manager->free_grad_buffers();
    EXPECT_REFUSED(training.backward(0), Error, "grad buffers");
    training.manager->build_grad_buffers();
    for (const auto& bucket : training.ddp->buckets()) {
      EXPECT_FALSE(bucket->grads().any().item<bool>());
    }
  });
}

TEST_P(ManagerContract, AStepRefusesStateThatIsAway) {
  on_each_rank([](const TrainingSetup& setup) {
    TinyTraining training(setup);
    for (const State state : kAllStates) {
      offload(training, {state});
      EXPECT_REFUSED(training.optimizer->step(1), Error, "offloaded or freed");
      onload(training, {state});
    }
    EXPECT_EQ(training.optimizer->steps_taken(), 0);
  });
}

TEST_P(ManagerContract, IgnoresRepeatedCalls) {
  on_each_rank([](const TrainingSetup& setup) {
    TinyTraining training(setup);
    training.backward(0);
    onload(training, kAllStates);  // Must not zero the gradients.
    training.optimizer->step(1e-2);
    offload(training, kAllStates);
    offload(training, kAllStates);
    onload(training, kAllStates);
    TinyTraining twin(setup);
    twin.step(0);
    EXPECT_TRUE(same_bits(training.all_state(), twin.all_state()));
  });
}

TEST_P(ManagerContract, StoresOnceAndCopiesOnlyWhatChanged) {
  on_each_rank([](const TrainingSetup& setup) {
    TinyTraining training(setup);
    offload(training, kAllStates);
    const int64_t stored = training.engine.host_store().used_bytes();
    EXPECT_EQ(training.engine.moved_bytes(), stored);
    for (int cycle = 0; cycle < 100; ++cycle) {
      onload(training, kAllStates);
      if (cycle % 25 == 0) training.step(cycle);
      const int64_t moved = training.engine.moved_bytes();
      offload(training, kAllStates);
      EXPECT_EQ(training.engine.moved_bytes() > moved, cycle % 25 == 0);
    }
    EXPECT_EQ(training.engine.host_store().used_bytes(), stored);
  });
}

TEST_P(ManagerContract, LoadedWeightsSurviveOffloadingAndAStepAtRateZero) {
  on_each_rank([](const TrainingSetup& setup) {
    TinyTraining training(setup);
    training.step(0);
    offload(training, kAllStates);
    onload(training, kAllStates);
    randomize_weights(training.model, {2});
    const Tensor loaded = all_weights(training.model.parameters());
    offload(training, kAllStates);
    onload(training, kAllStates);
    training.step(1, /*rate=*/0);
    EXPECT_TRUE(same_bits(all_weights(training.model.parameters()), loaded));
  });
}

// Under expert parallelism, ranks hold different experts. A backend whose layout does not separate
// them may refuse such a model, but no backend may give one rank the experts of another.
TEST_P(ManagerContract, KeepsEachRanksOwnExpertsOrRefusesThem) {
  on_each_rank([](TrainingSetup setup) {
    setup.groups.expert = Group();
    const Parameter expert("expert", {1}, setup.dtype, {.expert = true});
    const bool separates_experts =
        find_memory_backend(setup.backend).layout->buffer_for(expert, at::kFloat).expert;
    for (const bool frozen : {false, true}) {
      SCOPED_TRACE(frozen ? "experts frozen by LoRA" : "trained experts");
      if (frozen) setup.config.lora = LoraConfig{2, 2, {"attention.query"}};
      std::optional<TinyTraining> training;
      try {
        training.emplace(setup);
      } catch (const Error& refusal) {
        EXPECT_TRUE(setup.groups.dense.size() > 1 && !separates_experts) << refusal.what();
        EXPECT_THAT(refusal.what(), ::testing::HasSubstr("expert"));
        continue;
      }
      for (Parameter& parameter : training->model.parameters()) {
        if (parameter.traits.expert) parameter.weight.mul_(1 + setup.groups.dense.rank());
      }
      const Tensor before = all_weights(training->model.parameters());
      offload(*training, kAllStates);
      onload(*training, kAllStates);
      EXPECT_TRUE(same_bits(all_weights(training->model.parameters()), before));
    }
  });
}

TEST_P(ManagerContract, TrainsAsOneRankOfThePlainestBackendDoes) {
  on_each_rank([](TrainingSetup setup) {
    setup.dtype = at::kFloat;
    TinyTraining training(setup);
    TinyTraining plain(
        {.backend = "v1", .device = setup.device, .dtype = at::kFloat, .distributed = false});
    const Tensor start = all_weights(plain.model.parameters());
    for (int step = 0; step < 3; ++step) {
      const double norm = plain.step(step).grad_norm;
      EXPECT_NEAR(training.step(step).grad_norm, norm, 1e-3 * norm);
    }
    EXPECT_TRUE(close(all_weights(training.model.parameters()) - start,
                      all_weights(plain.model.parameters()) - start, 0.01));
  });
}

}  // namespace
}  // namespace ebb::testing
