#include <numeric>

#include "tests/trainer/tiny_job.h"
#include "trainer/planning/report.h"

namespace ebb::testing {
namespace {

using ::testing::Each;

JobPlan plan_of(const Job& job) {
  return JobPlan::make(job, JobInputs::open(job, true), Machine::assumed(job, 1));
}

TEST(Offloading, APerModelSwitchOverridesTheJobs) {
  const auto host_bytes = [](const Overrides& switches) {
    return TinyRun(switches + Overrides{"train.steps=1", "train.precision=bf16"})
        .column("memory/host_bytes")[0];
  };
  constexpr double kPolicy = 115'008;  // Parameters.
  constexpr double kCritic = 94'592;
  const auto near = [](double bytes) { return ::testing::DoubleNear(bytes, 0.02 * bytes); };
  EXPECT_THAT(host_bytes({"memory.offload=none", "models.policy.offload_main_weights=true"}),
              near(2 * kPolicy));
  EXPECT_THAT(host_bytes({"memory.offload=none", "models.critic.free_memory=true",
                          "models.critic.offload_weights=false"}),
              near(10 * kCritic));
  EXPECT_THAT(host_bytes({"memory.offload=all", "models.policy.free_memory=false",
                          "models.critic.free_memory=false"}),
              near(2 * kPolicy + 2 * kCritic));
}

TEST(Plan, AMicrobatchHoldsAsManyOfALongPromptsSamplesAsFit) {
  const auto sizes = [](const Overrides& overrides) {
    return plan_of(Job::read(source_dir() / "configs/bench/grpo-1.5b-documents.yaml",
                             overrides + Overrides{"memory.device_budget=78GiB"}))
        .sizes;
  };
  // The prompt's last token belongs to each response.
  constexpr int64_t kGroupTokens = 8191 + 8 * 257;
  EXPECT_EQ(sizes({}).microbatch_tokens, 2 * kGroupTokens);
  EXPECT_GE(sizes({}).scoring_tokens, kGroupTokens);
  EXPECT_EQ(sizes({"data.random_prompt_tokens=20000"}).microbatch_tokens, 19999 + 8 * 257);
}

TEST(Plan, NoMicrobatchSizeBeatsItsOwnWhereARolloutWaitsForTheStep) {
  const auto planned = [](const Overrides& overrides) {
    return plan_of(
        Job::read(source_dir() / "configs/bench/grpo-7b.yaml",
                  overrides + Overrides{"memory={device_budget: 78GiB, host_budget: 120GiB}"}));
  };
  const JobPlan own = planned({});
  ASSERT_TRUE(own.memory.defers_write_back("policy"));
  constexpr int64_t kGroupTokens = 127 + 8 * 513;
  EXPECT_EQ(own.sizes.microbatch_tokens % kGroupTokens, 0);
  for (const int64_t tokens : {kGroupTokens, int64_t{7050}, 2 * kGroupTokens}) {
    EXPECT_LE(own.expected_step_seconds,
              planned({concat("train.microbatch_tokens=", tokens)}).expected_step_seconds);
  }
}

TEST(Plan, DecodesMoreRowsAtOnceWhereThereIsRoomUnlessTheJobLimitsThem) {
  const auto rows = [](const Overrides& overrides) {
    return plan_of(Job::read(source_dir() / "configs/bench/grpo-0.5b-wide.yaml", overrides))
        .sizes.decode_rows;
  };
  EXPECT_EQ(rows({"memory.device_budget=78GiB"}), 1024);
  EXPECT_EQ(rows({"memory.device_budget=12GiB"}), 256);
  EXPECT_EQ(rows({"memory.device_budget=78GiB", "rollout.max_rows=256"}), 256);
}

TEST(Plan, CountsTheKeysOfResponsesThatAreFarShorterThanTheirCap) {
  const Job job = Job::read(source_dir() / "configs/bench/grpo-1.5b-documents.yaml",
                            {"rollout.max_new_tokens=8192"});
  TrajectoryBatch batch;
  const Tokens response = {1};
  batch.add_group(Tokens(8192, 1), std::vector<TokenSpan>(8, response));
  const Boundaries packed = Microbatch(batch, all_indices(8), at::kCPU).packed().boundaries;
  EXPECT_GE(detail::workload_of(job, JobInputs::open(job, true)).context_ratio,
            1.0 * packed.keys().offsets.back() / packed.offsets.back());
}

class Budgets : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Backend, Budgets, ::testing::Values("v1", "v2", "v3", "v4"),
                         [](const auto& test) { return test.param; });

TEST_P(Budgets, EachGivesTheResidentBitsAndRunsAsPlanned) {
  const Overrides job = {"memory.backend=" + GetParam(), "memory.stream_layers=never",
                         "train={steps: 3, precision: bf16, microbatch_tokens: 64}",
                         "rollout={prompts_per_step: 4, cache_tokens: 96}"};
  const TinyRun resident(job + Overrides{"memory.offload=none"});
  std::set<double> moved;
  for (const char* budget : {"1300KiB", "2MiB", "2600KiB", "3400KiB"}) {
    SCOPED_TRACE(budget);
    const TinyRun run(job + Overrides{concat("memory.device_budget=", budget)});
    EXPECT_TRUE(run.file("policy/model.safetensors") == resident.file("policy/model.safetensors"));
    const Json plan = plan_as_json(plan_of(run.job));
    double planned_moves = 0;
    for (const Json& phase : plan["phases"]) planned_moves += phase["moved_bytes"].get<double>();
    EXPECT_THAT(run.column("memory/device_peak_bytes"),
                Each(::testing::Le(plan["device_peak_bytes"].get<double>())));
    EXPECT_NEAR(run.column("memory/host_bytes").back(), plan["host_bytes"],
                0.02 * plan["host_bytes"].get<double>());
    EXPECT_NEAR(run.column("memory/moved_bytes").back(), planned_moves, 0.02 * planned_moves);
    moved.insert(planned_moves);
  }
  EXPECT_EQ(moved.size(), 4);
  const TinyRun blocking(job + Overrides{"memory={offload: all, overlap: false}"});
  EXPECT_TRUE(blocking.file("policy/model.safetensors") ==
              resident.file("policy/model.safetensors"));
}

TEST(Plan, AJobThatCannotFitIsRefused) {
  EXPECT_REFUSED(TinyRun({"memory.device_budget=1MiB", "memory.stream_layers=never"}), InputError,
                 "the phase policy_update needs");
  EXPECT_REFUSED(TinyRun({"memory.offload=all", "memory.host_budget=1MB"}), InputError,
                 "memory.offload=auto, without the models' own switches (");
}

std::string printed_plan(const std::string& name, const Overrides& overrides) {
  std::ostringstream out;
  try {
    print_plan(Job::read(source_dir() / "configs/bench" / (name + ".yaml"), overrides), 1, false,
               out);
  } catch (const InputError& refusal) {
    out << refusal.what();
  }
  return out.str();
}

TEST(Plan, BeginsWithItsVerdictAndRanksRemediesThatItWouldNotPick) {
  const Overrides machine = {"memory={device_budget: 78GiB, host_budget: 120GiB}"};
  // Each of the model's 14,768,307,200 parameters takes 4 bytes, and 2.25 for its moments.
  EXPECT_THAT(printed_plan("grpo-qwen3-14b", machine),
              ::testing::AllOf(::testing::StartsWith("fits. A step should take about "),
                               ::testing::HasSubstr("decodes 256 such"),
                               ::testing::HasSubstr("for 3 of 85.96 GiB")));
  const std::string refusal =
      printed_plan("grpo-qwen3-14b", machine + Overrides{"models.policy.optimizer.moments=fp32"});
  EXPECT_THAT(refusal, ::testing::StartsWith("does not fit."));
  std::vector<size_t> places;
  for (const char* remedy : {"lora.rank=32", "optimizer.moments=int8", "memory.disk_path="}) {
    EXPECT_NE(places.emplace_back(refusal.find(remedy)), std::string::npos) << remedy;
  }
  EXPECT_TRUE(std::ranges::is_sorted(places)) << refusal;
}

TEST(Plan, CountsCopiesOfASharedPromptUnlessEveryGpuIsAHopper) {
  const Job job = Job::read(source_dir() / "configs/bench/grpo-1.5b-documents.yaml",
                            {"train={microbatch_tokens: 10240, recompute: full}"});
  const JobInputs inputs = JobInputs::open(job, true);
  Machine machine = Machine::assumed(job, 1);
  const auto workspace_on = [&](bool hopper) {
    machine.all_on_hopper = hopper;
    return JobPlan::make(job, inputs, machine).memory.request().workspaces.back().bytes;
  };
  // Each of 8 samples copies 8,191 keys and values of 2 heads of 128, in bf16.
  EXPECT_GE(workspace_on(false) - workspace_on(true), 8 * 8191 * 2 * 2 * 128 * 2);
}

TEST(Plan, OffersAPairOfRemediesBesideTheSingleOnes) {
  const std::string refusal =
      printed_plan("grpo-qwen3-14b", {"memory={device_budget: 24GiB, host_budget: 60GiB}"});
  EXPECT_THAT(refusal,
              ::testing::HasSubstr("lora.rank=32 with models.policy.weight_precision=fp8"));
}

TEST(Plan, FitsItsBudgetsOrRefusesAndMoreNeverHurts) {
  int fitting = 0;
  int refused = 0;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    const RandomKey key{seed};
    const auto pick = [&](const std::string& setting, const Overrides& values) {
      return setting + "=" + values[key.at(setting).below(std::ssize(values))];
    };
    const Overrides settings = {pick("algorithm.name", {"ppo", "grpo"}),
                                pick("train.precision", {"fp32", "bf16"}),
                                pick("train.epochs", {"1", "2"}),
                                pick("train.microbatch_tokens", {"null", "null", "300"}),
                                pick("train.recompute", {"auto", "none", "full"}),
                                pick("memory.backend", {"v1", "v2", "v3", "v4"}),
                                pick("memory.overlap", {"true", "true", "false"}),
                                pick("memory.offload", {"auto", "auto", "auto", "all"}),
                                pick("models.policy.offload_weights", {"null", "true", "false"}),
                                pick("rollout.max_new_tokens", {"4", "60"}),
                                pick("parallel.sharding", {"none", "optimizer"})};
    SCOPED_TRACE(join(settings, " "));
    const Job job = Job::read(source_dir() / "configs/tiny/ppo.yaml", settings);
    const JobInputs inputs = JobInputs::open(job, true);
    Machine machine{.dtype = precision_dtype(job.train.precision, at::kCPU),
                    .ranks = 1 + static_cast<int>(key.below(3))};
    if (seed % 2 == 1) machine.disk_budget = key.at("disk").below(2'000'000);
    std::vector<bool> fitted_on_less_device(6);
    for (int64_t device = 0; device < 8; ++device) {
      bool fitted_on_less_host = false;
      for (int64_t host = 0; host < 6; ++host) {
        machine.device_budget = device * 800'000 + key.at(device).below(800'000);
        machine.host_budget = host * 700'000 + key.at(host).below(700'000);
        const JobPlan plan = JobPlan::make(job, inputs, machine);
        ++(plan.fits() ? fitting : refused);
        EXPECT_TRUE(plan.fits() || !(fitted_on_less_host || fitted_on_less_device[host]));
        fitted_on_less_device[host] = fitted_on_less_host = plan.fits();
        if (!plan.fits()) continue;
        for (const Json& phase : Json(plan_as_json(plan)["phases"])) {
          const auto total = [](const Json& parts) {
            return std::accumulate(parts.begin(), parts.end(), int64_t{0},
                                   [](int64_t sum, int64_t part) { return sum + part; });
          };
          EXPECT_LE(total(phase["device"]), machine.device_budget);
          EXPECT_LE(total(phase["host"]), machine.host_budget);
        }
      }
    }
  }
  EXPECT_GT(std::min(fitting, refused), 200);
}

}  // namespace
}  // namespace ebb::testing
