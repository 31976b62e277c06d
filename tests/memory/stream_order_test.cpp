// Each test needs waits that a whole job makes redundant, or that only bound the memory in use.
// Most have the stream checker as their main assertion.
#include "memory/inference_memory_manager.h"
#include "memory/phase_runner.h"
#include "model/files/export.h"
#include "model/files/weights.h"
#include "rollout/engine.h"
#include "tests/memory/two_roles.h"
#include "tests/support/devices.h"
#include "tests/support/ranks.h"
#include "tests/support/stream_checker.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {
namespace {

class StreamOrder : public ::testing::Test {
 protected:
  /// Runs `work` on a new stream, which starts after the compute stream and is not waited for.
  static Event in_background(const std::function<void()>& work) {
    const Stream stream = Stream::create(at::kCPU);
    stream.wait(Stream::current(at::kCPU).record());
    const auto guard = stream.use();
    work();
    return stream.record();
  }

  static void step_in_background(TinyTraining& training) {
    training.backward(0);
    in_background([&] { training.optimizer->step(1e-2); });
  }

  /// A region that is released while another stream still writes it.
  std::shared_ptr<Region> released_region() {
    auto region = Region::zeros(at::kCPU, 64);
    engine.release(region, in_background([&] { region->flat().fill_(1); }));
    EXPECT_TRUE(region->releasing());
    return region;
  }

  detail::StreamChecker checker;
  CopyEngine engine{at::kCPU};
};

TEST_F(StreamOrder, MappingARegionAgainWaitsForItsLastUse) {
  const auto region = Region::zeros(at::kCPU, 64);
  const Event last_use = in_background([&] { region->flat().fill_(1); });
  region->release(last_use);
  region->map();
  EXPECT_TRUE(last_use.done());
}

TEST_F(StreamOrder, TheCopyEngineWaitsForOnlyAsManyReleasesAsItNeeds) {
  const std::array regions = {released_region(), released_region(), released_region()};
  const auto releasing = [&] { return std::ranges::count_if(regions, &Region::releasing); };
  engine.reclaim(*regions[0]);
  engine.reclaim(*regions[1]);
  engine.map(*Region::reserve(at::kCPU, 64));
  EXPECT_EQ(releasing(), 2);
  engine.finish_reclaiming();
  EXPECT_EQ(releasing(), 1);
  engine.finish_releases();
  EXPECT_EQ(releasing(), 0);
}

TEST_F(StreamOrder, FlatTensorsCanLeaveWhileTheyAreStillArriving) {
  const Tensor tensor = at::ones({10});
  FlatTensors flat({tensor}, engine);
  flat.offload();
  flat.onload();
  flat.release();
  flat.onload();
  mark_written(tensor);  // So that the next offload copies.
  flat.offload();
  engine.compute().wait(flat.onload());
  EXPECT_EQ(tensor.sum().item<float>(), 10);
}

TEST_F(StreamOrder, ReadingTheStoreWaitsForACopyIntoIt) {
  FlatTensors flat({at::ones({10})}, engine);
  const Event copied = flat.offload();
  ASSERT_FALSE(copied.done());
  flat.stored();
  EXPECT_TRUE(copied.done());
}

TEST_F(StreamOrder, TheStoreOutlivesACopyIntoIt) {
  Event copied;
  {
    FlatTensors flat({at::ones({10})}, engine);
    copied = flat.offload();
  }
  EXPECT_TRUE(copied.done());
}

TEST_F(StreamOrder, ComputeWaitsForAFrozenModelsWeights) {
  LanguageModel model(tiny_config(), at::kFloat);
  InferenceMemoryManager manager(model.parameters(), 0.02, engine);
  randomize_weights(model, {0});
  const Tensor before = all_weights(model.parameters());
  manager.offload_weights();
  manager.onload_weights();
  EXPECT_TRUE(same_bits(all_weights(model.parameters()), before));
}

TEST_F(StreamOrder, GradientsCanBeOffloadedOrDroppedWhileTheyAreBeingReduced) {
  on_ranks(2, [](const Rank& rank) {
    TinyTraining twin({.groups = {rank.world}});
    TinyTraining training({.groups = {rank.world}});
    training.backward(1);
    training.ddp->zero_grads();
    training.backward(0);
    training.manager->offload_grad_buffers();
    training.manager->build_grad_buffers();
    EXPECT_EQ(training.optimizer->step(1e-2).grad_norm, twin.step(0).grad_norm);
  });
}

TEST_F(StreamOrder, StreamingCanBeginAfterTheStateWasOffloaded) {
  TinyTraining twin({});
  TinyTraining training({});
  twin.step(0);
  training.step(0);
  training.manager->offload_main_weights();
  training.manager->offload_optimizer_states();
  training.manager->stream_optimizer_state(training.window.emplace(training.engine, 1001),
                                           /*kept_main_weights=*/1, /*kept_optimizer_states=*/1);
  twin.step(1);
  training.step(1);
  training.manager->onload_main_weights();
  training.manager->onload_optimizer_states();
  EXPECT_TRUE(same_bits(training.all_state(), twin.all_state()));
}

TEST_F(StreamOrder, AStreamedStepLetsWeightsThatAreOnTheirWayArriveFirst) {
  StateWindow window(engine, 100);
  FlatTensors weights({at::ones({10})}, engine);
  weights.offload();
  const Event arrived = weights.onload();
  window.begin_pass();
  ASSERT_FALSE(arrived.done());
  window.inbound().record().wait();
  EXPECT_TRUE(arrived.done());
}

TEST_F(StreamOrder, BucketsThatStayOnTheDeviceCanBeReadOnceStreamingHasBegun) {
  TinyTraining training({});
  training.step(0);
  const Tensor before = training.all_state();
  training.manager->offload_main_weights();
  training.manager->offload_optimizer_states();
  const size_t all = training.ddp->buckets().size();
  training.manager->stream_optimizer_state(training.window.emplace(training.engine, 1001), all,
                                           all);
  EXPECT_TRUE(same_bits(training.all_state(), before));
}

TEST_F(StreamOrder, ReloadingMainWeightsWaitsForAStepInTheBackground) {
  TinyTraining training({});
  step_in_background(training);
  training.optimizer->reload_main_weights();
  for (const auto& slot : training.optimizer->own_slots()) {
    const Tensor weights = part_of(slot.parameter.weight.view(-1), slot.elements);
    EXPECT_TRUE(same_bits(slot.main_weights, weights.to(at::kFloat)));
  }
}

TEST_F(StreamOrder, LoadingWeightsWaitsForAStepInTheBackground) {
  TinyTraining training({});
  const Tensor start = all_weights(training.model.parameters());
  step_in_background(training);
  randomize_weights(training.model, {1});
  EXPECT_TRUE(same_bits(all_weights(training.model.parameters()), start));
}

TEST_F(StreamOrder, TheExportWaitsForAStepInTheBackground) {
  const TempDir folder;
  TinyTraining training({});
  step_in_background(training);
  save_model(training.model, source_dir() / "configs/tiny/llama", folder.path());
  EXPECT_TRUE(fs::exists(folder.path() / "model.safetensors"));
}

// A replayed CUDA graph never calls `Parameter::read`. The CPU has no graphs, so a weight that no
// layer reads stands in for the weights of a graph.
TEST_F(StreamOrder, DecodingWaitsForUpdatesOfWeightsThatItDoesNotAskFor) {
  LanguageModel model(tiny_config(), at::kFloat);
  Parameter& unread = model.parameters().add("unread", {4});
  const InferenceMemoryManager manager(model.parameters(), 0, engine);
  randomize_weights(model, {0});
  const KvCache cache(model, 8, engine);
  RolloutEngine rollout(model, cache, {.sampling = {{101, 1}}, .max_sequence_tokens = 16});
  unread.written = in_background([&] { unread.weight.fill_(1); });
  const Tokens prompt = tiny_sequence(3, 0);
  rollout.generate({{prompt, 2, {RandomKey{0}}}});
  EXPECT_EQ(unread.weight.sum().item<float>(), 4);
}

/// Drops and maps one region for each kind of state, and calls `before_map` in between.
class PagedRole : public MemoryManager {
 public:
  PagedRole(CopyEngine& engine, const std::vector<State>& states,
            std::function<void(State)> before_map)
      : engine_(engine), before_map_(std::move(before_map)) {
    for (const State state : states) regions_[state] = Region::zeros(at::kCPU, 1);
  }

  std::set<const Region*> regions(State state) const override {
    if (!regions_.contains(state)) return {};
    return {regions_.at(state).get()};
  }

 private:
  void move_out(State state) override {
    engine_.release(regions_.at(state), engine_.compute().record());
  }
  void move_in(State state) override {
    before_map_(state);
    regions_.at(state)->map();
  }

  CopyEngine& engine_;
  std::function<void(State)> before_map_;
  std::map<State, std::shared_ptr<Region>> regions_;
};

TEST_F(StreamOrder, PagesThatAPhaseHasNoRoomForAreGoneBeforeOthersAreMapped) {
  for (const bool overlap : {true, false}) {
    PlanRequest request = two_roles::request(1000, true);
    request.overlap = overlap;
    PhaseRunner runner(engine, MemoryPlan(request));
    std::map<std::string, PagedRole> roles;
    const Phase* entered = nullptr;
    const auto expect_room = [&] {
      for (const StateSize& size : request.states) {
        for (const Region* region : roles.at(size.what.role).regions(size.what.state)) {
          EXPECT_TRUE(runner.plan().allows(size.what, *entered) || !region->releasing())
              << size.what.role << "'s " << state_name(size.what.state) << " in " << entered->name;
        }
      }
    };
    const auto add = [&](const std::string& name, const std::vector<State>& states) {
      // With overlap, weights get their room from `CopyEngine::map`, bucket by bucket.
      const auto before_map = [&](State state) {
        if (!overlap || state != State::kWeights) expect_room();
      };
      PagedRole& role = roles.try_emplace(name, engine, states, before_map).first->second;
      runner.add(name, role);
      for (const State state : states) EXPECT_FALSE((*role.regions(state).begin())->releasing());
    };
    add("a", {State::kWeights, State::kGradBuffers});
    add("b", {State::kWeights});
    add("cache", {});
    for (int step = 0; step < 2; ++step) {
      runner.schedule(request.phases);
      for (const Phase& phase : request.phases) {
        entered = &phase;
        const auto scope = runner.enter(phase);
        expect_room();
      }
    }
  }
}

}  // namespace
}  // namespace ebb::testing
