#include "core/crc32c.h"
#include "tests/trainer/tiny_job.h"
#include "trainer/assembly/algorithm_loop.h"
#include "trainer/checkpoint/export_checkpoint.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/run_state.h"
#include "trainer/checkpoint/tile_files.h"
#include "trainer/planning/job_plan.h"
#include "trainer/run/run_folder.h"

namespace ebb::testing {
namespace {

using ::testing::ElementsAre;

const Overrides kSmall = {"rollout.prompts_per_step=5", "models.policy.optimizer.lr=1e-3"};
const Overrides kTwo = {"train.steps=2"};
const Overrides kFour = {"train.steps=4"};

/// Every tile of the last checkpoint: weights, main weights and moments.
std::string last_state(const TinyRun& run) {
  return run.file(concat("checkpoints/step-", run.job.train.steps, "/rank-0.safetensors"));
}

Json last_counters(const TinyRun& run) {
  return Manifest::read(checkpoint_path(run.job.output_dir, run.job.train.steps)).state;
}

/// The times of the first steps are still the first attempt's, so they were not run again.
std::unique_ptr<TinyRun> resumed(const TinyRun& first, const Overrides& job, int ranks = 1,
                                 const std::string& name = "ppo") {
  const std::vector<double> times = first.column("time/step");
  auto run = TinyRun::after(first, job, ranks, name);
  EXPECT_THAT(run->column("step"), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(run->column("time/step")[1], times[1]);
  return run;
}

using Checkpoints = OnDevice;
INSTANTIATE_ON_DEVICES(Checkpoints);

TEST_P(Checkpoints, TwoStepsAndTwoMoreAreFourInEveryResidency) {
  const std::vector<std::pair<std::string, Overrides>> jobs = {
      {"ppo", {"train.precision=bf16", "memory.offload=all", "algorithm.kl_target=0.01"}},
      {"ppo", {"train.precision=bf16", "memory={offload: all, overlap: false, backend: v2}"}},
      {"ppo",
       {"train.precision=fp16", "train.loss_scale={initial: 16777216, hysteresis: 3, window: 2}"}},
      {"ppo", {"train.precision=fp32", "models.policy.lora.rank=2", "memory.offload=all"}},
      {"dapo", {"rewards=[{rule: pattern, pattern: '[a-e]'}]"}},
      {"moe", {"train.precision=bf16"}},
      {"dpo", {"train.examples_per_step=3"}}};
  for (const auto& [name, settings] : jobs) {
    SCOPED_TRACE(name + " " + join(settings));
    const Overrides job = kSmall + settings + Overrides{"device=" + GetParam()};
    const TinyRun unbroken(job + kFour, 1, name);
    const TinyRun first(job + kTwo, 1, name);
    const auto run = resumed(first, job + kFour, 1, name);
    EXPECT_TRUE(last_state(*run) == last_state(unbroken));
    EXPECT_EQ(last_counters(*run), last_counters(unbroken));
    EXPECT_TRUE(run->file(kWeights) == unbroken.file(kWeights));
    EXPECT_EQ(run->file("samples.jsonl"), unbroken.file("samples.jsonl"));
  }
}

TEST_P(Checkpoints, SavingMovesNothing) {
  const Overrides job =
      kSmall + kFour +
      Overrides{"device=" + GetParam(), "train.precision=bf16", "memory.offload=all"};
  const TinyRun saving(job + Overrides{"checkpoint.every=1"});
  const TinyRun plain(job);
  EXPECT_EQ(saving.column("memory/moved_bytes"), plain.column("memory/moved_bytes"));
  EXPECT_EQ(saving.column("memory/host_bytes"), plain.column("memory/host_bytes"));
  EXPECT_THAT(checkpoint_steps(saving.job.output_dir), ElementsAre(4, 3));
}

TEST(Resuming, OnAnotherBackendOrLayoutAgreesWithAnUnbrokenRun) {
  struct Side {
    int ranks;
    Overrides settings;
  };
  const Side v1{2, {"memory={backend: v1, offload: all}"}};
  const std::vector<std::tuple<std::string, Side, Side>> moves = {
      {"ppo", v1, {1, {"memory.backend=v3"}}},
      {"ppo", v1, {2, {"parallel.tensor=2"}}},
      {"ppo", {3, {"parallel.sharding=full", "memory.offload=all"}}, {2, {"parallel.pipeline=2"}}},
      {"ppo", {4, {"parallel={tensor: 4}"}}, {2, {"parallel.sharding=none", "memory.offload=all"}}},
      {"ppo",
       {2, {"parallel.sharding=none", "memory.offload=all"}},
       {3, {"parallel.sharding=full"}}},
      {"moe", {4, {"parallel.expert=2", "memory.offload=all"}}, {1, {}}}};
  std::map<std::string, std::pair<std::unique_ptr<TinyRun>, Tensor>> truths;
  for (const auto& [name, before, after] : moves) {
    SCOPED_TRACE(join(before.settings) + " to " + join(after.settings));
    auto& [truth, start] = truths[name];
    if (!truth) {
      truth = std::make_unique<TinyRun>(kSmall + kFour, 1, name);
      start = exported_weights(TinyRun({"train.steps=0"}, 1, name));
    }
    const TinyRun first(kSmall + kTwo + before.settings, before.ranks, name);
    expect_agreement(*resumed(first, kSmall + kFour + after.settings, after.ranks, name), *truth,
                     start);
  }
}

void flip_a_bit(const fs::path& file) {
  std::string bytes = read_file(file);
  bytes[bytes.size() / 2] ^= 1;
  write_file(file, bytes);
}

TEST(Resuming, ADamagedCheckpointIsPassedOverAndKept) {
  const TinyRun unbroken(kSmall + kFour);
  const std::vector<std::function<void(const fs::path&)>> harms = {
      [](const fs::path& folder) { flip_a_bit(folder / "rank-0.safetensors"); },
      [](const fs::path& folder) { flip_a_bit(folder / "manifest.json"); },
      [](const fs::path& folder) { fs::resize_file(folder / "rank-0.safetensors", 1000); },
      [](const fs::path& folder) { fs::remove(folder / "policy/config.json"); }};
  for (const auto& harm : harms) {
    const TinyRun first(kSmall + Overrides{"train.steps=3", "checkpoint.every=1"});
    const fs::path& folder = first.job.output_dir;
    harm(checkpoint_path(folder, 3));
    EXPECT_REFUSED(export_checkpoint({folder, folder / "out"}), InputError, "step-3/");
    EXPECT_TRUE(resumed(first, kSmall + kFour)->file(kWeights) == unbroken.file(kWeights));
    EXPECT_TRUE(fs::exists(folder / "checkpoints/step-3.damaged"));
  }
  flip_a_bit(checkpoint_path(unbroken.job.output_dir, 4) / "rank-0.safetensors");
  EXPECT_REFUSED(TinyRun::after(unbroken, kSmall + Overrides{"train.steps=5"}), InputError,
                 "every checkpoint in");
  EXPECT_EQ(unbroken.column("step").size(), 4);
}

TEST(Resuming, AJobThatDiffersIsRefusedByItsKey) {
  const TempDir data;
  const std::string prompts = data.write("p.jsonl", R"({"prompt": "a"})");
  const Overrides job = kSmall + Overrides{"data.train=" + prompts};
  const TinyRun run(job + kTwo);
  const std::string metrics = run.file("metrics.jsonl");
  for (const auto& [change, message] : std::vector<std::pair<std::string, std::string>>{
           {"seed=1", "seed: " + run.job.output_dir.string() +
                          " holds another job, which has 0 where this has 1"},
           {"models.critic.optimizer.lr=1", "models.critic.optimizer.lr: "},
           {"rewards.1={rule: length}", "rewards.1.name: "},
           {"train.precision=bf16", "train.precision: the run so far was in fp32"},
           {"train.steps=1", "has come to step 2 already"}}) {
    const Overrides changed = job + kFour + Overrides{change};
    EXPECT_REFUSED(TinyRun::after(run, changed), InputError, message);
  }
  {
    const RunFolder running(run.job);
    EXPECT_REFUSED(TinyRun::after(run, job + kFour), InputError,
                   "is in use by a job that is running");
  }
  data.write("p.jsonl", R"({"prompt": "b"})");
  EXPECT_REFUSED(TinyRun::after(run, job + kFour), InputError,
                 "data.train: its examples are not those");
  EXPECT_EQ(run.file("metrics.jsonl"), metrics);
}

TEST(Resuming, KeepsTheSizesThatWereChosen) {
  const Overrides job = {"train.precision=bf16"};
  const TinyRun tight(job + kTwo + Overrides{"memory.device_budget=2500KiB"});
  const Json chosen = last_counters(tight)["microbatch_tokens"];
  EXPECT_NE(last_counters(TinyRun(job + kTwo))["microbatch_tokens"], chosen);
  EXPECT_EQ(last_counters(*resumed(tight, job + kFour))["microbatch_tokens"], chosen);
}

TEST(Exporting, ACheckpointOfAnyLayoutGivesTheRunsOwnFiles) {
  const TinyRun run(kSmall + kTwo +
                        Overrides{"train.precision=bf16", "parallel={tensor: 2, sharding: full}",
                                  "models.policy.lora.rank=2"},
                    4);
  const fs::path& folder = run.job.output_dir;
  export_checkpoint({folder, folder / "merged"});
  export_checkpoint({checkpoint_path(folder, 2), folder / "alone", "policy", /*adapter=*/true});
  for (const char* name :
       {"model.safetensors", "config.json", "tokenizer.json", "chat_template.jinja"}) {
    EXPECT_TRUE(run.file(concat("merged/", name)) == run.file(concat("policy/", name))) << name;
  }
  EXPECT_TRUE(run.file("alone/adapter_model.safetensors") ==
              run.file("adapter/adapter_model.safetensors"));
  export_checkpoint({folder, folder / "critic", "critic"});
  EXPECT_THAT(run.file("critic/config.json"),
              ::testing::HasSubstr("LlamaForSequenceClassification"));
  EXPECT_REFUSED(export_checkpoint({folder, folder / "policy"}), InputError,
                 "nothing is overwritten");
}

TEST(Exporting, ALoraCheckpointHoldsOnlyAdaptersAndChecksItsBase) {
  const TinyRun base({"train.steps=0"});
  const TinyRun other({"train.steps=0", "seed=1"});
  const fs::path path = base.job.output_dir / "policy";
  const TinyRun run(kSmall + kTwo +
                        Overrides{"models.policy={init: pretrained, lora: {rank: 2}}",
                                  "models.policy.path=" + path.string()},
                    1, "grpo");
  const fs::path& folder = run.job.output_dir;
  for (const auto& [name, tile] :
       read_safetensors(checkpoint_path(folder, 2) / "rank-0.safetensors")) {
    EXPECT_THAT(name, ::testing::HasSubstr(".lora_"));
  }
  export_checkpoint({checkpoint_path(folder, 2), folder / "in place"});
  fs::rename(path, folder / "moved");
  ExportOptions options{checkpoint_path(folder, 2), folder / "merged"};
  EXPECT_REFUSED(export_checkpoint(options), InputError, "Name it with --base");
  options.base = other.job.output_dir / "policy";
  EXPECT_REFUSED(export_checkpoint(options), InputError,
                 "not those that the adapters were trained on");
  options.base = folder / "moved";
  export_checkpoint(options);
  EXPECT_TRUE(run.file("in place/model.safetensors") == run.file(kWeights));
  EXPECT_TRUE(run.file("merged/model.safetensors") == run.file(kWeights));
}

TEST_P(Checkpoints, OneWrittenInTheBackgroundIsOfItsOwnStep) {
  const Overrides job =
      kSmall + Overrides{"device=" + GetParam(), "train.precision=bf16",
                         "train.microbatch_tokens=64", "checkpoint={every: 1, keep: 4}"};
  const auto tiles = [](const TinyRun& run) {
    return all_tensors(
        read_safetensors(checkpoint_path(run.job.output_dir, 2) / "rank-0.safetensors"));
  };
  // The host has room for a copy of everything, of only what is on the device, and of nothing.
  for (const char* memory : {"{offload: none}", "{offload: all, host_budget: 3MB}",
                             "{offload: none, host_budget: 1kB}"}) {
    const Overrides placed = job + Overrides{concat("memory=", memory)};
    EXPECT_TRUE(same_bits(tiles(TinyRun(placed + kFour)), tiles(TinyRun(placed + kTwo)))) << memory;
  }
}

TEST(Exporting, ANewerFormatIsRefusedAndNotTakenForDamage) {
  const TinyRun run(kSmall + kTwo);
  const fs::path file = checkpoint_path(run.job.output_dir, 2) / "manifest.json";
  Json manifest = read_json_file(file);
  manifest["contents"]["format"] = 3;
  manifest["crc32c"] = crc32c(manifest["contents"].dump());
  write_file(file, manifest.dump());
  EXPECT_REFUSED(TinyRun::after(run, kSmall + kFour), InputError, "has format 3");
}

TEST(Format1, BecomesFormat2WithEveryBitOfItsOptimizerState) {
  const TempDir copy;
  fs::copy(source_dir() / "tests/trainer/format-1", copy.path(), fs::copy_options::recursive);
  const fs::path run = copy.path() / "run";
  const Job job = Job::read(run / "job.yaml", {"output_dir=" + run.string()});
  const DeviceContext context{.dtype = at::kBFloat16};
  const JobInputs inputs = JobInputs::open(job);
  const JobPlan plan = JobPlan::make(job, inputs, Machine::of(job, context));
  const RankGrid grid;
  CopyEngine engine(at::kCPU);
  PhaseRunner runner(engine, plan.memory);
  const RoleRuntime runtime{plan.sizes, engine, runner, nullptr,
                            std::make_shared<detail::JobStop>(context.world)};
  const RunningJob running{job, inputs, context, plan.layout, grid, runtime};
  AlgorithmLoop loop(running);
  restore_checkpoint(loop, running, 2);
  save_checkpoint(loop, running, 3);

  for (const auto& tensor : read_safetensors(copy.path() / "step-2.safetensors")) {
    const auto read = [&](int64_t step, const std::string& kind, at::ScalarType dtype) {
      const fs::path folder = checkpoint_path(run, step);
      const Tensor whole = at::zeros_like(tensor.second, dtype);
      TileReader(folder, Manifest::read(folder)).read_whole("policy/" + kind, tensor.first, whole);
      return whole.flatten();
    };
    const Tensor bits =
        read(3, "weights", at::kFloat).view(at::kInt) + read(3, "weight_remainders", at::kInt);
    EXPECT_TRUE(bits.equal(read(2, "main_weights", at::kFloat).view(at::kInt))) << tensor.first;
    for (const char* kind : {"exp_avg", "exp_avg_sq"}) {
      EXPECT_TRUE(same_bits(read(3, kind, at::kFloat), read(2, kind, at::kFloat))) << tensor.first;
    }
  }
}

// In fp32, format 1 differs from format 2 only in that it also holds the frozen weights.
TEST(Format1, GivesALoraRunItsBaseInFp8) {
  const Overrides lora = {"models.policy.lora.rank=2"};
  const TinyRun parent(lora + kTwo, 1, "sft");
  const Overrides child = lora + kFour +
                          Overrides{"checkpoint.resume_from=" + parent.job.output_dir.string(),
                                    "models.policy.weight_precision=fp8"};
  const TinyRun from_format_2(child, 1, "sft");

  const TinyRun base({"train.steps=0"}, 1, "sft");
  const auto from_format_1 = [&](double factor) {
    std::vector<PromisedTensor> tiles;
    for (const auto& [name, weight] : read_safetensors(base.job.output_dir / kWeights)) {
      const Tensor tile =
          weight.view({weight.size(0), -1}) * (name.ends_with("down_proj.weight") ? factor : 1);
      tiles.push_back({concat("policy/weights/", name, " 0 0"), tile.sizes().vec(), at::kFloat,
                       [tile] { return Tensor(tile); }});
    }
    const fs::path folder = checkpoint_path(parent.job.output_dir, 2);
    Manifest manifest = Manifest::read(folder);
    manifest.files["rank-1.safetensors"] = write_safetensors(folder / "rank-1.safetensors", tiles);
    manifest.format = 1;
    manifest.write(folder);
    return TinyRun(child, 1, "sft").column("policy/loss");
  };
  EXPECT_EQ(from_format_1(1), from_format_2.column("policy/loss"));
  EXPECT_NE(from_format_1(2), from_format_2.column("policy/loss"));
}

class StoredFormat : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Format, StoredFormat, ::testing::Values("1", "2"),
                         [](const auto& test) { return test.param; });

// Never make these files again: they stand for the checkpoints that users have.
TEST_P(StoredFormat, StillOpensWholeAndResumes) {
  const TempDir copy;
  fs::copy(source_dir() / ("tests/trainer/format-" + GetParam()), copy.path(),
           fs::copy_options::recursive);
  const fs::path run = copy.path() / "run";
  export_checkpoint({run, copy.path() / "exported"});
  EXPECT_TRUE(read_file(copy.path() / "exported/model.safetensors") ==
              read_file(copy.path() / "step-2.safetensors"));

  EXPECT_TRUE(train(Job::read(run / "job.yaml", {"output_dir=" + run.string(), "train.steps=3"})));
  const Manifest before = Manifest::read(checkpoint_path(run, 2));
  const Json after = Manifest::read(checkpoint_path(run, 3)).state;
  EXPECT_EQ(after["roles"]["critic"]["steps_taken"], 3);
  EXPECT_EQ(after["loop"]["prompts_drawn"], 12);
  EXPECT_NE(before.state["loop"]["kl_coef"], 0.05);
  // The next step depends on the main weights and the moments.
  const auto flat = [](const fs::path& file) {
    return all_tensors(read_safetensors(file)).to(at::kFloat);
  };
  const Tensor start = flat(copy.path() / "step-2.safetensors");
  EXPECT_TRUE(
      close(flat(run / kWeights) - start, flat(copy.path() / "step-3.safetensors") - start, 0.1));
}

}  // namespace
}  // namespace ebb::testing
