#include "memory/moment_prefetch.h"
#include "memory/phase_runner.h"
#include "tests/memory/two_roles.h"
#include "tests/support/devices.h"
#include "tests/support/stream_checker.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing::two_roles {
namespace {

class Recorder : public MemoryManager {
 public:
  Recorder(std::string name, std::set<State> states, std::vector<std::string>& moves)
      : name_(std::move(name)), states_(std::move(states)), moves_(moves) {}

  std::set<const Region*> regions(State state) const override {
    return states_.contains(state) ? std::set<const Region*>{region_.get()}
                                   : std::set<const Region*>();
  }

 private:
  void move_out(State state) override {
    moves_.push_back(concat(name_, " ", state_name(state), " out"));
  }
  void move_in(State state) override {
    moves_.push_back(concat(name_, " ", state_name(state), " in"));
  }

  std::string name_;
  std::set<State> states_;
  std::vector<std::string>& moves_;
  std::shared_ptr<Region> region_ = Region::zeros(at::kCPU, 1);
};

/// The moves at the start of each phase of a second step.
std::vector<std::string> moves_under(const PlanRequest& plan) {
  CopyEngine engine(at::kCPU);
  std::vector<std::string> moves;
  Recorder a("a", {State::kWeights, State::kGradBuffers}, moves);
  Recorder b("b", {State::kWeights}, moves);
  Recorder cache("cache", {}, moves);
  PhaseRunner runner(engine, MemoryPlan(plan));
  runner.add("a", a);
  runner.add("b", b);
  runner.add("cache", cache);
  std::vector<std::string> by_phase;
  for (int step = 0; step < 2; ++step) {
    by_phase.clear();
    runner.schedule(plan.phases);
    for (const Phase& phase : plan.phases) {
      moves.clear();
      const auto scope = runner.enter(phase);
      by_phase.push_back(join(moves));
    }
  }
  EXPECT_EQ(runner.take_report().seconds.size(), 4);
  runner.schedule({kBackward});
  EXPECT_REFUSED((void)runner.enter(kStep), Error, "the schedule has backward next");
  return by_phase;
}

TEST(PhaseRunner, BringsWeightsEarlyOnlyWhereThePlanHasRoom) {
  PlanRequest plan = request(1000, true);
  EXPECT_THAT(moves_under(plan),
              ::testing::ElementsAre("a grad buffers out, b weights in", "a weights out",
                                     "b weights out, a weights in, a grad buffers in", ""));
  plan.overlap = false;
  EXPECT_THAT(moves_under(plan),
              ::testing::ElementsAre("a grad buffers out", "a weights out, b weights in",
                                     "b weights out, a weights in, a grad buffers in", ""));
  EXPECT_THAT(moves_under(request(1000)), ::testing::Each(""));
}

using Overlap = OnDevice;
INSTANTIATE_ON_DEVICES(Overlap);

// The step runs in the background, the next phase starts on its finished buckets, and the weights
// leave behind it.
TEST_P(Overlap, ChangesNoBitWhicheverStreamIsSlow) {
  const auto checker = detail::StreamChecker::on(GetParam());
  const auto scores_of = [&](const TinyTraining& training) {
    const at::NoGradGuard no_grad;
    return sequence_logprobs(training.model, tiny_sequence(9, 0));
  };
  for (const char* backend : {"v1", "v2", "v3", "v4"}) {
    TinyTraining twin({.backend = backend, .device = device});
    TinyTraining training(
        {.backend = backend, .device = device, .streaming = TrainingSetup::Streaming{1001, 0, 0}});
    std::vector<std::string> ignored;
    Recorder b("b", {}, ignored);
    Recorder cache("cache", {}, ignored);
    const PlanRequest plan = request(1000, true);
    PhaseRunner runner(training.engine, MemoryPlan(plan));
    runner.add("a", *training.manager);
    runner.add("b", b);
    runner.add("cache", cache);
    const std::vector<Stream> streams = {training.window->inbound(), training.window->outbound(),
                                         training.engine.compute(), training.engine.inbound(),
                                         training.engine.outbound()};
    std::vector<Tensor> scores;
    std::vector<Tensor> truths;
    for (int step = 0; step < 6; ++step) {
      runner.schedule(plan.phases);
      for (const Phase& phase : plan.phases) {
        const auto scope = runner.enter(phase);
        if (phase == kGenerate) scores.push_back(scores_of(training));
        if (phase == kBackward) training.backward(step);
        delay(streams[step % streams.size()], device);
        if (phase == kStep) runner.run_step("a", [&] { training.optimizer->step(1e-2); });
      }
    }
    for (int step = 0; step < 6; ++step) {
      truths.push_back(scores_of(twin));
      twin.step(step);
    }
    EXPECT_TRUE(same_bits(at::cat(scores), at::cat(truths))) << backend;
  }
}

TEST_P(Overlap, TheLastBackwardPassPrefetchesMomentsIntoWhatItFreesOnAGpu) {
  for (const int64_t freed_bytes : {mebibytes(1), mebibytes(device.is_cuda() ? 512 : 2)}) {
    TinyTraining training({.device = device, .streaming = TrainingSetup::Streaming{1001, 0, 0}});
    int64_t all_bytes = 0;
    for (const auto& state : training.optimizer->state()) {
      all_bytes += state.moments.numel() * state.moments.element_size();
    }
    detail::MomentPrefetch prefetch(*training.optimizer, training.engine,
                                    {"early", Stream::create(device)});
    for (const bool is_last : {false, true}) {
      EXPECT_EQ(prefetch.held_bytes(), 0);
      const Tensor score = sequence_logprobs(training.model, tiny_sequence(9, 0)).sum();
      const Tensor loss = (score * at::ones({freed_bytes / 4}, score.options())).mean();
      training.ddp->backward(loss, is_last);
    }
    EXPECT_EQ(prefetch.held_bytes(), freed_bytes > mebibytes(256) ? all_bytes : 0);
    prefetch.fill(INT64_MAX);
    EXPECT_EQ(prefetch.held_bytes(), all_bytes);
  }
}

TEST(PhaseRunner, PrefetchesOnlyForTheStepThatARolloutWaitsForAndEndsThatWithTheStep) {
  TinyTraining training({.streaming = TrainingSetup::Streaming{1001, 0, 0}});
  std::vector<std::string> ignored;
  Recorder a("a", {}, ignored);
  PlanRequest plan = request(110);
  plan.defers_write_back = true;
  PhaseRunner runner(training.engine, MemoryPlan(plan));
  runner.add("a", a);
  runner.schedule({kBackward, kStep, kBackward, kStep});
  for (const bool is_last_update : {false, true}) {
    std::shared_ptr<detail::MomentPrefetch> prefetch;
    {
      const auto scope = runner.enter(kBackward);
      prefetch = runner.prefetch_moments("a", *training.optimizer);
      ASSERT_EQ(prefetch != nullptr, is_last_update);
      if (prefetch) prefetch->fill(9000);
      training.backward(0);
    }
    const auto scope = runner.enter(kStep);
    training.ddp->buckets()[0]->grads().fill_(NAN);
    runner.run_step("a", [&] { EXPECT_TRUE(training.optimizer->step(1e-2).skipped); });
    EXPECT_EQ(prefetch ? prefetch->held_bytes() : 0, 0);
    EXPECT_EQ(training.optimizer->streamer(), &*training.window);
  }
}

}  // namespace
}  // namespace ebb::testing::two_roles
