#include <numeric>

#include "tests/trainer/tiny_job.h"

namespace ebb::testing {
namespace {

using ::testing::Each;

/// The mean of the last three values less that of the first three.
double rise_of(const std::vector<double>& values) {
  return (std::reduce(values.end() - 3, values.end()) -
          std::reduce(values.begin(), values.begin() + 3)) /
         3;
}

std::string tiny_file(const std::string& name) { return source_dir() / "configs/tiny" / name; }

using Algorithms = OnDevice;
INSTANTIATE_ON_DEVICES(Algorithms);

TEST_P(Algorithms, EachKindOfRlRaisesItsReward) {
  for (const char* name :
       {"dr_grpo", "dapo", "gspo", "cispo", "sapo", "rloo", "reinforce_pp", "moe"}) {
    // Such a mean of the untrained policy varies by 0.01.
    EXPECT_GT(rise_of(TinyRun({"device=" + GetParam()}, 1, name).column("reward/mean")), 0.06)
        << name;
  }
}

TEST_P(Algorithms, TheOthersLowerTheirLoss) {
  const Overrides job = {"device=" + GetParam()};
  EXPECT_LT(rise_of(TinyRun(job, 1, "sft").column("policy/loss")), -2);
  for (const char* name : {"reward_model", "dpo"}) {
    const TinyRun run(job, 1, name);
    EXPECT_LT(rise_of(run.column("policy/loss")), -0.3) << name;
    EXPECT_EQ(run.column("policy/accuracy").back(), 1) << name;
  }
}

TEST_P(Algorithms, KtoLowersItsLossAndDistillationItsDivergence) {
  const Overrides job = {"device=" + GetParam()};
  EXPECT_LT(rise_of(TinyRun(job, 1, "kto").column("policy/loss")), -0.15);
  const std::vector<double> kl = TinyRun(job, 1, "distill").column("kl/per_token");
  EXPECT_LT(kl.back(), kl.front() / 2);
}

TEST_P(Algorithms, LoraLearnsAndOffloadsWithoutChangingABit) {
  const Overrides job = {"device=" + GetParam(),
                         "train.precision=bf16",
                         "models.policy.lora.rank=8",
                         "models.critic.lora.rank=4",
                         "rewards=[{rule: pattern, pattern: '[a-z]'}]",
                         "rollout.temperature=0.3"};
  const TinyRun resident(job);
  EXPECT_GT(rise_of(resident.column("reward/mean")), 0.15);
  EXPECT_TRUE(
      resident.file(kWeights) ==
      TinyRun(job + Overrides{"memory.offload=all", "train.recompute=full"}).file(kWeights));
}

TEST(Lora, TheReferenceIsThePolicyWithItsAdaptersOffAndTakesNoMemory) {
  const TinyRun start({"train.steps=0"});
  const std::string base = start.job.output_dir / "policy";
  const Overrides job = {"models.policy={init: pretrained, lora: {rank: 4}, path: " + base + "}",
                         "train={steps: 3, epochs: 2}"};
  const TinyRun shared(job);
  const TinyRun apart(job + Overrides{"models.reference.path=" + base});
  const TinyRun without(job + Overrides{"algorithm.kl_coef=0"});
  EXPECT_GT(std::abs(shared.column("kl").back()), 1e-3);
  EXPECT_EQ(shared.column("kl"), apart.column("kl"));
  EXPECT_EQ(shared.column("memory/device_peak_bytes"), without.column("memory/device_peak_bytes"));
  EXPECT_LT(shared.column("memory/device_peak_bytes")[0],
            apart.column("memory/device_peak_bytes")[0]);
}

TEST(Dapo, ReplacesGroupsWithEqualScores) {
  const Overrides job = {"rewards=[{rule: pattern, pattern: '[a-e]'}]",
                         "train={steps: 2, logged_samples: 64}"};
  const TinyRun run(job, 2, "dapo");
  EXPECT_THAT(run.column("rollout/rounds"), Each(::testing::Gt(1)));
  const Tensor groups = at::tensor(run.column("reward", "samples.jsonl")).view({2 * 16, 4});
  EXPECT_TRUE((groups.amax(1) > groups.amin(1)).all().item<bool>());

  const TinyRun hopeless(job + Overrides{"rewards.0.pattern=never", "algorithm.max_rounds=3"}, 1,
                         "dapo");
  EXPECT_THAT(hopeless.column("rollout/rounds"), Each(3));
  EXPECT_THAT(hopeless.column("rollout/equal_groups"), Each(1));
}

TEST(Rewards, AreWeightedAndLoggedApart) {
  const TinyRun run({"train.steps=1", "rewards.0.weight=2",
                     "rewards.1={name: short, rule: length, target: 2, weight: 0.5}"});
  EXPECT_LT(run.column("reward/short")[0], 0);
  EXPECT_NEAR(run.column("reward/mean")[0],
              2 * run.column("reward/0")[0] + run.column("reward/short")[0] / 2, 1e-6);
}

TEST_P(Algorithms, ValidationChangesNothingInTheRun) {
  for (const auto& [name, file] : {std::pair{"ppo", "prompts.jsonl"}, {"dpo", "pairs.jsonl"}}) {
    const Overrides job = {"device=" + GetParam(), "memory.offload=all",
                           "train={steps: 3, microbatch_tokens: 200}"};
    const TinyRun run(job + Overrides{"validation.every=2", "data.validation=" + tiny_file(file)},
                      1, name);
    EXPECT_TRUE(run.file(kWeights) == TinyRun(job, 1, name).file(kWeights));
    EXPECT_THAT(run.file("metrics.jsonl"),
                ::testing::MatchesRegex("[^\n]*\n([^\n]*val/reward/mean[^\n]*\n){2}"));
    EXPECT_GT(run.file("metrics.jsonl").find("val/seconds"), run.file("metrics.jsonl").find('\n'));
  }
}

TEST(Roles, ARoleThatIsNotNeededIsNeverOpened) {
  const Overrides absent = {"train.steps=1", "models.critic.path=./nowhere"};
  EXPECT_EQ(TinyRun(absent, 1, "rloo").column("step").size(), 1);
  EXPECT_EQ(
      TinyRun(absent + Overrides{"models.reference.path=./nowhere", "rewards=[{model: ./nowhere}]"},
              1, "sft")
          .column("step")
          .size(),
      1);
}

}  // namespace
}  // namespace ebb::testing
