// Whole jobs that stream by layer, use the disk or keep small moments.
#include "tests/support/stream_checker.h"
#include "tests/trainer/tiny_job.h"
#include "trainer/planning/report.h"

namespace ebb::testing {
namespace {

using ::testing::Each;

const Overrides kShort = {"train.steps=2", "train.microbatch_tokens=48",
                          "rollout={prompts_per_step: 3, max_new_tokens: 4, cache_tokens: 256}"};
const Overrides kAlways = {"memory.stream_layers=always"};

/// A pretrained model that is deep enough for a window to be much smaller than it.
class DeepModel {
 public:
  explicit DeepModel(bool tied) {
    fs::copy(source_dir() / "configs/tiny/llama", folder_.path() / "shape");
    Json config = read_json_file(folder_.path() / "shape/config.json");
    config.update({{"num_hidden_layers", 5}, {"tie_word_embeddings", tied}});
    write_file(folder_.path() / "shape/config.json", config.dump());
    const TinyRun start({"train.steps=0",
                         "models.policy.path=" + (folder_.path() / "shape").string(),
                         "output_dir=" + (folder_.path() / "run").string()});
  }

  Overrides as_policy() const {
    return {"models.policy.path=" + (folder_.path() / "run/policy").string(),
            "models.policy.init=pretrained"};
  }
  std::string disk() const { return "memory.disk_path=" + (folder_.path() / "disk").string(); }

 private:
  TempDir folder_;
};

JobPlan plan_of(const std::string& name, const Overrides& overrides) {
  const Job job = Job::read(source_dir() / "configs/tiny" / (name + ".yaml"), overrides);
  return JobPlan::make(job, JobInputs::open(job, true), Machine::assumed(job, 1));
}

void expect_same_bits(const TinyRun& run, const TinyRun& truth) {
  EXPECT_EQ(run.column("policy/grad_norm"), truth.column("policy/grad_norm"));
  EXPECT_TRUE(run.file(kWeights) == truth.file(kWeights));
}

using Streaming = OnDevice;
INSTANTIATE_ON_DEVICES(Streaming);

TEST_P(Streaming, RandomBudgetsGiveTheResidentBitsWithinThePlan) {
  const std::array models = {DeepModel(false), DeepModel(true)};
  std::set<std::string> seen;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const RandomKey key{seed};
    const auto pick = [&](const std::string& setting, const Overrides& values) {
      return setting + "=" + values[key.at(setting).below(std::ssize(values))];
    };
    const DeepModel& model = models.at(seed % 3 == 2 ? 1 : 0);
    const std::string name = std::array{"grpo", "ppo", "sft", "dpo"}.at(seed % 4);
    const Overrides job =
        kShort + model.as_policy() +
        Overrides{"device=" + GetParam(), pick("train.precision", {"bf16", "bf16", "fp32"}),
                  pick("memory.backend", {"v1", "v2", "v3", "v4"}),
                  pick("models.policy.optimizer.moments", {"fp32", "bf16", "int8"}),
                  pick("models.policy.lora.rank", {"0", "0", "0", "2"})};
    const TinyRun resident(job + Overrides{"memory.offload=none"}, 1, name);
    const int64_t most =
        plan_of(name, job + Overrides{"memory.offload=none"}).memory.device_peak_bytes();
    const int64_t least =
        plan_of(name, job + Overrides{"memory.device_budget=1"}).memory.device_peak_bytes();
    for (int64_t turn = 0; turn < 3; ++turn) {
      // Most of the choices lie near the least budget.
      const int64_t device = least + key.at(turn).below((most - least) >> (2 * turn));
      Overrides budgets = job + Overrides{concat("memory.device_budget=", device)};
      if (key.at(turn).at("disk").below(2) == 0) {
        const int64_t host = plan_of(name, budgets).memory.host_bytes();
        budgets =
            budgets +
            Overrides{model.disk(), concat("memory.host_budget=",
                                           300'000 + key.at(turn).at("host").below(host / 2 + 1))};
      }
      SCOPED_TRACE(name + " " + join(budgets, " "));
      const JobPlan plan = plan_of(name, budgets);
      if (!plan.fits()) continue;
      const TinyRun run(budgets, 1, name);
      expect_same_bits(run, resident);
      EXPECT_THAT(run.column("memory/host_bytes"), Each(::testing::Le(plan.memory.host_bytes())));
      if (GetParam() == "cpu") {
        EXPECT_THAT(run.column("memory/device_peak_bytes"), Each(::testing::Le(device)));
      }
      if (plan.memory.disk_bytes() > 0) {
        EXPECT_THAT(run.column("memory/disk_bytes"), Each(::testing::Le(plan.memory.disk_bytes())));
        seen.insert("disk");
      }
      for (const Json& kinds : Json(plan_as_json(plan)["streaming"]))
        seen.insert(kinds.begin(), kinds.end());
    }
  }
  EXPECT_THAT(seen, ::testing::IsSupersetOf({"weights", "gradients", "files", "disk"}));
}

TEST_P(Streaming, AWaveMovesEachLayerOnceWithTheBitsOfSingleMicrobatches) {
  const DeepModel model(false);
  const Overrides job =
      kShort + model.as_policy() +
      Overrides{"device=" + GetParam(), "train.precision=bf16", "rollout.prompts_per_step=8"};
  const TinyRun resident(job, 1, "grpo");
  const TinyRun in_waves(job + kAlways, 1, "grpo");
  const TinyRun singly(job + kAlways + Overrides{"train.recompute=selective"}, 1, "grpo");
  expect_same_bits(in_waves, resident);
  expect_same_bits(singly, resident);
  const JobPlan plan = plan_of("grpo", job + kAlways);
  EXPECT_GT(plan.sizes.wave_microbatches, 1);
  EXPECT_GT(plan.memory.request().activation_store_bytes, 0);
  EXPECT_LT(in_waves.column("memory/moved_bytes")[1], singly.column("memory/moved_bytes")[1] * 0.8);
}

TEST_P(Streaming, AWaveChangesNoBitOfTheBalanceLoss) {
  const Overrides job = kShort + Overrides{"device=" + GetParam(), "rollout.prompts_per_step=8",
                                           "train.steps=4", "models.policy.balance_coef=0.1"};
  EXPECT_EQ(TinyRun(job + kAlways, 1, "moe").column("policy/balance_loss"),
            TinyRun(job, 1, "moe").column("policy/balance_loss"));
}

TEST_P(Streaming, ADeferredWriteBackChangesNoBit) {
  const auto checker = detail::StreamChecker::on(GetParam());
  const Overrides job =
      kShort + Overrides{"device=" + GetParam(), "train.precision=bf16", "train.steps=3",
                         "models.policy.offload_optimizer_states=true", "checkpoint.every=1"};
  const Overrides budget = {"memory.device_budget=4GiB"};
  // In FP8, the gather of an inference copy lies between the step and the rollout.
  for (const char* matmuls : {"train.matmul_precision=auto", "train.matmul_precision=fp8"}) {
    const Overrides own = job + Overrides{matmuls};
    ASSERT_TRUE(plan_of("grpo", own + budget).memory.defers_write_back("policy")) << matmuls;
    expect_same_bits(TinyRun(own + budget, 1, "grpo"),
                     TinyRun(own + Overrides{"memory.overlap=false"}, 1, "grpo"));
    if (GetParam() == "cuda" && !cuda::is_hopper()) break;
  }
}

TEST(StreamingOnRanks, HasNoRaceAndGivesTheResidentBitsAfterAResume) {
  const DeepModel model(true);
  const std::vector<std::tuple<std::string, int, Overrides>> cases = {
      {"ppo", 1, {"memory.backend=v1"}},
      {"grpo", 3, {"memory.backend=v2", "models.policy.optimizer.moments=int8"}},
      {"grpo", 2, model.as_policy() + Overrides{"parallel.sharding=none", "train.recompute=none"}},
      {"grpo", 2, model.as_policy() + Overrides{"parallel.pipeline=2"}},
      {"grpo", 4, {"parallel.tensor=2"}},
      {"moe", 2, {"parallel.expert=2"}}};
  for (const auto& [name, ranks, settings] : cases) {
    SCOPED_TRACE(name + " " + join(settings));
    const Overrides job = kShort + settings + Overrides{"train.precision=bf16"};
    const TinyRun resident(job, ranks, name);
    const detail::StreamChecker checker;
    const TinyRun first(job + kAlways + Overrides{"train.steps=1"}, ranks, name);
    expect_same_bits(*TinyRun::after(first, job + kAlways, ranks, name), resident);
  }
}

TEST(Loading, ReplicasThatSplitTheReadingHoldTheFilesWeights) {
  const DeepModel model(false);
  const Overrides job = model.as_policy() + Overrides{"train.steps=0"};
  const TinyRun alone(job);
  for (const Overrides& settings : {Overrides{}, kAlways}) {
    EXPECT_TRUE(TinyRun(job + settings, 3).file(kWeights) == alone.file(kWeights));
  }
}

TEST(SmallMoments, ResumeToTheSameBytesAndAgreeOnAnotherLayout) {
  const Tensor start = exported_weights(TinyRun({"train.steps=0"}, 1, "sft"));
  for (const char* moments : {"bf16", "int8"}) {
    SCOPED_TRACE(moments);
    const Overrides job = {concat("models.policy.optimizer.moments=", moments), "train.steps=3"};
    const Overrides two = job + Overrides{"train.steps=2"};
    const TinyRun truth(job, 1, "sft");
    const TinyRun alone(two, 1, "sft");
    EXPECT_TRUE(TinyRun::after(alone, job, 1, "sft")->file(kWeights) == truth.file(kWeights));
    for (const auto& [ranks, layout] : std::vector<std::pair<int, std::string>>{
             {3, "memory.backend=v1"}, {2, "parallel.tensor=2"}, {3, "parallel.sharding=full"}}) {
      const TinyRun first(two + Overrides{layout}, ranks, "sft");
      const auto run = TinyRun::after(first, job, 1, "sft");
      EXPECT_TRUE(close(exported_weights(*run) - start, exported_weights(truth) - start, 0.01))
          << layout;
    }
  }
}

}  // namespace
}  // namespace ebb::testing
