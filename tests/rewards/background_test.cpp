#include <thread>

#include "algorithms/registry.h"
#include "tests/trainer/tiny_job.h"

namespace ebb::testing {
namespace {

/// GRPO, with a function that runs at the end of one phase.
class Hooked : public TrainingAlgorithm {
 public:
  static inline std::string phase;
  static inline std::function<void()> hook;

  explicit Hooked(Section& settings) {
    settings.section("inner", [&](Section& inner) {
      inner_ = make_algorithm(read_algorithm(inner), /*names_reference=*/true);
    });
  }

  std::vector<RoleSpec> roles() const override { return inner_->roles(); }

  Stages stages(const StageContext& context, int64_t step) override {
    Stages stages = inner_->stages(context, step);
    for (Stage& stage : stages) {
      if (!stage.phase || stage.phase->name != phase) continue;
      stage.run = [run = stage.run](TrajectoryBatch& batch, Metrics& metrics) {
        run(batch, metrics);
        hook();
      };
    }
    return stages;
  }

 private:
  std::shared_ptr<TrainingAlgorithm> inner_;
};

/// The reward program says that it has begun, and then waits for the file `go`.
class BackgroundReward : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    static const bool kOnce = (register_algorithm<Hooked>("hooked"), true);
    ASSERT_TRUE(kOnce);
  }

  BackgroundReward() {
    folder.write("reward.sh",
                 "while read -r line; do touch begun; until [ -e go ]; do sleep 0.01; done; "
                 "echo 3; done");
  }

  bool reward_begins() const {
    for (int tries = 0; tries < 6000 && !fs::exists(folder.path() / "begun"); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return fs::exists(folder.path() / "begun");
  }

  TempDir folder;
  const Overrides job = {"algorithm=null",
                         "algorithm={name: hooked, inner: {name: grpo}}",
                         "train.steps=1",
                         "rollout.prompts_per_step=2",
                         "rewards=[{command: [sh, reward.sh], timeout_seconds: 1e6}]",
                         "rewards.0.folder=" + folder.path().string()};
};

TEST_F(BackgroundReward, BeginsWithinTheRolloutAndRunsBesideTheReferencesPass) {
  Hooked::hook = [&] {
    EXPECT_TRUE(reward_begins());
    folder.write("go", "");
  };
  for (const char* phase : {"rollout", "reference"}) {
    Hooked::phase = phase;
    for (const char* file : {"begun", "go"}) fs::remove(folder.path() / file);
    EXPECT_THAT(TinyRun(job).column("reward/mean"), ::testing::ElementsAre(3));
  }
}

TEST_F(BackgroundReward, DoesNotHoldUpAJobThatFails) {
  Hooked::phase = "reference";
  Hooked::hook = [&] {
    EXPECT_TRUE(reward_begins());
    throw Error("the pass has failed");
  };
  EXPECT_REFUSED(const TinyRun failed(job), Error, "the pass has failed");
}

}  // namespace
}  // namespace ebb::testing
