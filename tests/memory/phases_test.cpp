#include "memory/phase_runner.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

const Need kWeights{"a", State::kWeights};
const Need kGrads{"a", State::kGradBuffers};
const Need kMain{"a", State::kMainWeights};
const Need kMoments{"a", State::kOptimizerStates};
const Need kFrozen{"b", State::kWeights};

const Phase kScore{"score", {kFrozen}, 5};
const Phase kBackward{"backward", {kWeights, kGrads}, 110};
const Phase kStep{"step", {kMoments, kMain, kGrads, kWeights}};

MemoryPlan plan_within(int64_t budget, std::optional<bool> offload = std::nullopt) {
  return {{{kWeights, 20, 20, offload},
           {kGrads, 40, 0, offload},
           {kMain, 40, 40, offload},
           {kMoments, 80, 80, offload},
           {kFrozen, 20, 20, offload}},
          {kScore, kBackward, kStep},
          budget};
}

TEST(MemoryPlan, OffloadsOnlyUntilTheJobFits) {
  EXPECT_EQ(plan_within(310).host_bytes(), 0);
  EXPECT_EQ(plan_within(310).device_peak_bytes(), 310);
  EXPECT_TRUE(plan_within(300).offloads(kFrozen));
  EXPECT_FALSE(plan_within(300).offloads(kMoments));
  EXPECT_EQ(plan_within(300).device_peak_bytes(), 290);
  EXPECT_EQ(plan_within(100).device_peak_bytes(), 180);
  EXPECT_EQ(plan_within(100).largest_phase().name, "step");
  EXPECT_EQ(plan_within(100).host_bytes(), 160);
  EXPECT_EQ(plan_within(100, false).device_peak_bytes(), 310);
}

class Recorder : public MemoryManager {
 public:
  explicit Recorder(std::vector<std::string>& moves) : moves_(moves) {}
  std::set<const Region*> regions(State /*state*/) const override { return {}; }

 private:
  void move_out(State state) override { moves_.push_back("out " + state_name(state)); }
  void move_in(State state) override { moves_.push_back("in " + state_name(state)); }

  std::vector<std::string>& moves_;
};

TEST(PhaseRunner, MovesJustWhatChangesBetweenPhasesInAFixedOrder) {
  CopyEngine engine(at::kCPU);
  std::vector<std::string> moves;
  Recorder a(moves);
  Recorder b(moves);
  PhaseRunner runner(engine, plan_within(0, true));
  runner.add("a", a);
  runner.add("b", b);
  const auto moves_for = [&](const Phase& phase) {
    moves.clear();
    runner.schedule({phase});
    const auto scope = runner.enter(phase);
    return join(moves);
  };
  EXPECT_EQ(moves_for(kStep), "in weights, in grad buffers, in main weights, in optimizer states");
  EXPECT_EQ(moves_for(kScore),
            "out grad buffers, out main weights, out optimizer states, out weights, in weights");
  EXPECT_EQ(moves_for(kScore), "");
  EXPECT_EQ(runner.take_report().seconds.size(), 2);
  runner.schedule({kBackward});
  EXPECT_REFUSED((void)runner.enter(kStep), Error, "the schedule has backward next");
}

}  // namespace
}  // namespace ebb::testing
