// Whole jobs under the stream checker, with checkpoints, a resumption and the export.
#include "tests/support/stream_checker.h"
#include "tests/trainer/tiny_job.h"

namespace ebb::testing {
namespace {

struct Case {
  std::string name;
  std::string job;
  int ranks;
  Overrides settings;
};

void PrintTo(const Case& test, std::ostream* out) { *out << join(test.settings); }

// With these, the optimizer step is streamed but the weights never leave, so that the next phases
// read them while the step is still running.
const Overrides kWeightsStay = {"models.policy.offload_weights=false",
                                "models.policy.free_grad_buffers=false"};

const std::vector<Case> kCases = {
    {"Ppo", "ppo", 1, {"train.minibatch_samples=4", "train.timeline=true"}},
    {"PpoWithoutOverlap", "ppo", 1, {"memory.overlap=false", "memory.backend=v2"}},
    {"GrpoWithResidentWeights", "grpo", 1, kWeightsStay},
    {"GrpoOnTwoRanks", "grpo", 2, {"memory.backend=v1"}},
    {"GrpoFullySharded", "grpo", 2, kWeightsStay + Overrides{"parallel.sharding=full"}},
    {"GrpoInAPipeline", "grpo", 2, {"parallel.pipeline=2"}},
    {"ExpertParallel", "moe", 2, {"parallel.expert=2"}}};

using JobStreamOrder = ::testing::TestWithParam<Case>;
INSTANTIATE_TEST_SUITE_P(Tiny, JobStreamOrder, ::testing::ValuesIn(kCases),
                         [](const auto& test) { return test.param.name; });

TEST_P(JobStreamOrder, HasNoRaceAndExportsTheSameBytesAsWithoutTheChecker) {
  const auto& [name, job, ranks, settings] = GetParam();
  const Overrides common =
      Overrides{"memory.offload=all", "train.precision=bf16", "rollout.prompts_per_step=2",
                "rollout.max_new_tokens=3", "checkpoint.every=2"} +
      settings;
  const Overrides all_steps = common + Overrides{"train.steps=3"};
  const TinyRun unchecked(all_steps, ranks, job);

  detail::StreamChecker checker;
  const TinyRun first(common + Overrides{"train.steps=2"}, ranks, job);
  const auto resumed = TinyRun::after(first, all_steps, ranks, job);
  EXPECT_THAT(resumed->column("memory/moved_bytes"), ::testing::Each(::testing::Gt(0)));
  EXPECT_TRUE(resumed->file(kWeights) == unchecked.file(kWeights));
}

}  // namespace
}  // namespace ebb::testing
