// Whole jobs under each way of dividing a model, against one rank.
#include "tests/trainer/tiny_job.h"
#include "trainer/planning/report.h"

namespace ebb::testing {
namespace {

struct Case {
  std::string name;
  int ranks;
  std::string parallel;
  std::string job = "ppo";
  Overrides settings = {};
  std::string model = {};  ///< Changes to the tiny model's config.
};

void PrintTo(const Case& layout, std::ostream* out) { *out << layout.parallel; }

// Three layers and one KV head, which no layout divides, with all that ranks hold copies of.
const std::string kAwkward =
    R"({"num_hidden_layers": 3, "num_key_value_heads": 1, "vocab_size": 261,
    "tie_word_embeddings": true, "attention_bias": true, "mlp_bias": true})";
const std::string kGpt2 =
    R"({"model_type": "gpt2", "architectures": null, "n_embd": 32, "n_head": 2,
    "n_layer": 3, "n_positions": 70, "tie_word_embeddings": true})";
const std::string kQwen2Moe =
    R"({"model_type": "qwen2_moe", "architectures": null, "num_experts": 4,
    "num_experts_per_tok": 2, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 24,
    "mlp_only_layers": [0], "num_hidden_layers": 3})";
const Overrides kLora = {"models.policy.lora.rank=4", "models.critic.lora.rank=2"};
const Overrides kTruncated = {"rollout={top_k: 40, top_p: 0.8, temperature: 0.3}",
                              "algorithm.entropy_coef=0.1"};
const std::string kFull = "sharding: full";

const std::vector<Case> kCases = {
    {"Tensor", 2, "tensor: 2"},
    {"Pipeline", 2, "pipeline: 2"},
    {"FullOnTwo", 2, kFull},
    {"FullOnThree", 3, kFull},
    {"Expert", 2, "expert: 2", "moe"},
    {"DataTensorPipeline", 8, "tensor: 2, pipeline: 2"},
    {"FewerKvHeadsThanRanks", 4, "tensor: 4", "grpo", kTruncated, kAwkward},
    {"TiedOverThreeStages",
     3,
     "pipeline: 3",
     "ppo",
     {"train.recompute=full", "rewards=[{rule: length}]"},
     kAwkward},
    {"TiedOverStagesOfThreeRanks", 6, "pipeline: 2", "rloo", {"memory.backend=v1"}, kAwkward},
    {"Gpt2", 4, "tensor: 2, pipeline: 2", "ppo", {"train.recompute=selective"}, kGpt2},
    {"AllWithFullSharding",
     8,
     "tensor: 2, pipeline: 2, " + kFull,
     "gspo",
     {"train.minibatch_samples=9"},
     kAwkward},
    {"ExpertsUnderTensorAndData",
     8,
     "tensor: 2, expert: 2",
     "grpo",
     {"models.policy.balance_coef=0.1"},
     kQwen2Moe},
    {"ExpertsUnderPipelineFullySharded",
     4,
     "pipeline: 2, expert: 2, " + kFull,
     "moe",
     {"train.recompute=full"}},
    {"LoraUnderTensorAndPipeline", 4, "tensor: 2, pipeline: 2", "ppo", kLora, kAwkward},
    {"LoraUnits", 2, kFull + ", wrap: {policy: lora, class: [Block, Mlp]}", "ppo",
     kLora + Overrides{"train.recompute=full"}},
    {"UnitsBySize",
     2,
     kFull + ", wrap: {policy: size, min_parameters: 10000}",
     "dapo",
     {"train.recompute=selective"}},
    {"OneUnit", 2, kFull + ", wrap: {policy: disabled}", "sft", {"memory.backend=v2"}},
    {"Sft", 4, "tensor: 2, pipeline: 2", "sft"},
    {"Dpo", 4, "pipeline: 2, " + kFull, "dpo", {"train.examples_per_step=3"}},
    {"RewardModel", 4, "tensor: 2, " + kFull, "reward_model", {"train.examples_per_step=3"}},
};

class Divided : public ::testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    const Case& layout = GetParam();
    job = Overrides{"train={steps: 2, microbatch_tokens: 60}", "rollout.prompts_per_step=5",
                    "models.policy.optimizer={lr: 1e-3, eps: 1e-6}"} +
          layout.settings;
    if (!layout.model.empty()) {
      fs::copy(source_dir() / "configs/tiny/llama", folder.path());
      Json config = read_json_file(folder.path() / "config.json");
      config.merge_patch(Json::parse(layout.model));
      folder.write("config.json", config.dump());
      job.push_back("models.policy.path=" + folder.path().string());
    }
  }

  TinyRun alone(const Overrides& more = {}) const { return TinyRun(job + more, 1, GetParam().job); }
  TinyRun divided(const Overrides& more) const {
    return TinyRun(job + more + Overrides{"parallel={" + GetParam().parallel + "}"},
                   GetParam().ranks, GetParam().job);
  }

  TempDir folder;
  Overrides job;
};

std::string name_of(const ::testing::TestParamInfo<Case>& test) { return test.param.name; }
INSTANTIATE_TEST_SUITE_P(All, Divided, ::testing::ValuesIn(kCases), name_of);

TEST_P(Divided, AgreesWithOneRank) {
  expect_agreement(divided({"memory.offload=all"}), alone(),
                   exported_weights(alone({"train.steps=0"})));
}

using MainLayouts = Divided;
INSTANTIATE_TEST_SUITE_P(Main, MainLayouts, ::testing::ValuesIn(kCases.begin(), kCases.begin() + 6),
                         name_of);

TEST_P(MainLayouts, GiveTheSameBitsOffloadedAndTakeThePlannedBytes) {
  const Overrides common = {"train.precision=bf16", "memory.device_budget=1GiB"};
  const TinyRun resident = divided(common + Overrides{"memory.offload=none"});
  const TinyRun offloaded = divided(common + Overrides{"memory.offload=all"});
  EXPECT_TRUE(resident.file(kWeights) == offloaded.file(kWeights));

  for (const TinyRun* run : {&resident, &offloaded}) {
    const Json plan = plan_as_json(JobPlan::make(run->job, JobInputs::open(run->job, true),
                                                 Machine::assumed(run->job, GetParam().ranks)));
    const Json& first_stage = plan["stages"][0];
    const double host = first_stage["host_bytes"];
    EXPECT_NEAR(run->column("memory/host_bytes").back(), host, 0.05 * host);
    for (const Json& phase : first_stage["phases"]) {
      // On the CPU a run measures its state, and not what passes.
      const double state = phase["device_bytes"].get<double>() -
                           phase["device"]["activations"].get<double>() -
                           phase["device"]["window"].get<double>();
      const double measured =
          run->column("memory/phase/" + phase["name"].get<std::string>()).back();
      EXPECT_LE(measured, state) << phase["name"];
      EXPECT_GE(measured, run == &resident ? 0.95 * state : 0) << phase["name"];
    }
  }
}

// The layers are so small that shards end within the embeddings, and V1 does not pad a shard to a
// whole block of int8 moments.
const std::string kSmallLayers =
    R"({"vocab_size": 262, "tie_word_embeddings": true, "intermediate_size": 16, "head_dim": 16,
    "num_attention_heads": 1, "num_key_value_heads": 1})";
const Case kCutEmbeddings{"CutEmbeddings",       6,           "pipeline: 2", "rloo",
                          {"memory.backend=v1"}, kSmallLayers};

using TiedStages = Divided;
INSTANTIATE_TEST_SUITE_P(Tied, TiedStages,
                         ::testing::Values(*std::ranges::find(kCases, "TiedOverStagesOfThreeRanks",
                                                              &Case::name),
                                           kCutEmbeddings),
                         name_of);

// A checkpoint holds the first stage's copy, and restoring it overwrites the last's.
TEST_P(TiedStages, KeepIdenticalCopies) {
  for (const char* moments : {"fp32", "int8"}) {
    const Overrides two = {concat("models.policy.optimizer.moments=", moments)};
    const Overrides three = two + Overrides{"train.steps=3"};
    const TinyRun first = divided(two);
    const TinyRun resumed =
        divided(three + Overrides{"output_dir=" + first.job.output_dir.string()});
    EXPECT_TRUE(resumed.file(kWeights) == divided(three).file(kWeights)) << moments;
  }
}

TEST(Layout, OneThatDoesNotDivideIsRefusedWithTheNearest) {
  const auto plan = [](const std::string& name, int ranks, const Overrides& settings) {
    std::ostringstream ignored;
    print_plan(Job::read(source_dir() / "configs/tiny" / (name + ".yaml"), settings), ranks, true,
               ignored);
  };
  EXPECT_REFUSED(
      plan("ppo", 12, {"parallel.tensor=3"}), InputError,
      "parallel.tensor: 3 does not divide the 4 heads of the policy. The nearest layout that "
      "works is tensor 4, pipeline 1, expert 1");
  EXPECT_REFUSED(plan("ppo", 6, {"parallel={tensor: 2, pipeline: 2}"}), InputError,
                 "does not divide the job's 6 ranks");
  EXPECT_REFUSED(plan("ppo", 3, {"parallel.pipeline=3"}), InputError, "has only 2 layers");
  EXPECT_REFUSED(plan("moe", 6, {"parallel.expert=3"}), InputError,
                 "the 4 experts of the policy. The nearest layout that works is tensor 1, pipeline "
                 "1, expert 2");
  EXPECT_REFUSED(plan("ppo", 2, {"parallel.expert=2"}), InputError,
                 "no model of the job has experts");
  EXPECT_REFUSED(plan("ppo", 2, {"parallel.data=4"}), InputError,
                 "takes 4 ranks, but the job has 2");
  EXPECT_REFUSED(plan("moe", 2, {"parallel.expert=2", "memory.backend=v3"}), InputError,
                 "needs v4");
  EXPECT_REFUSED(plan("moe", 1, {"models.policy.lora={rank: 2, targets: up_proj}"}), InputError,
                 "no adapter can go on 'up_proj'");
  EXPECT_REFUSED(
      plan("ppo", 2, {"parallel={sharding: full, wrap: {class: Layer}}"}), InputError,
      "parallel.wrap.class: the model has no layer class 'Layer'; it has Block, LlamaDecoderLayer");
}

}  // namespace
}  // namespace ebb::testing
