#include "trainer/config/job.h"

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

const std::string kLeast =
    "models: {policy: {path: owner/name}}\nrewards: [{model: owner/judge}]\ndata: {train: "
    "p.jsonl}\n";

const std::vector<std::string> kEveryReward = {
    "rewards.1={rule: length}", "rewards.2={rule: pattern, pattern: a}",
    "rewards.3={url: 'http://localhost'}", "rewards.4={command: [sh, 'a b']}"};

Job read_text(const std::string& yaml, const std::vector<std::string>& overrides = {}) {
  const TempDir folder;
  return Job::read(folder.write("job.yaml", yaml), overrides);
}

TEST(Job, LaterIncludesWinThenTheFileThenTheLastOverride) {
  const TempDir folder;
  folder.write("parts/first.yaml",
               kLeast + "seed: 1\ntrain: {steps: 1, epochs: 1, microbatch_tokens: 1}\n");
  folder.write("second.yaml", "seed: 2\ntrain: {steps: 2, epochs: 2}\n");
  const fs::path file =
      folder.write("job.yaml", "train: {steps: 3}\nincludes: [parts/first.yaml, second.yaml]\n");
  const Job job = Job::read(
      file, {"seed=4", "seed=5", "rewards.1={model: a/b, weight: -1}", "rewards.0.label=yes"});
  EXPECT_EQ(job.seed, 5);
  EXPECT_EQ(job.train.steps, 3);
  EXPECT_EQ(job.train.epochs, 2);
  EXPECT_EQ(job.train.microbatch_tokens, 1);
  EXPECT_EQ(job.rewards.at(0).label, "yes");
  EXPECT_EQ(job.rewards.at(1).weight, -1);
}

TEST(Job, PathsAreRelativeToWhereTheyWereWritten) {
  const TempDir folder;
  fs::create_directories(folder.path() / "parts/owner/name");
  folder.write("parts/base.yaml", kLeast + "output_dir: out\n");
  const fs::path file = folder.write("job.yaml", "includes: parts/base.yaml");
  const Job job = Job::read(file);
  EXPECT_EQ(job.data.train.at(0), fs::canonical(folder.path()) / "parts/p.jsonl");
  EXPECT_EQ(job.policy.path, fs::canonical(folder.path()) / "parts/owner/name");
  EXPECT_EQ(job.rewards[0].path, "owner/judge");
  EXPECT_EQ(job.output_dir, fs::current_path() / "out");
  EXPECT_EQ(Job::read(file, {"data.train=q.jsonl"}).data.train.at(0),
            fs::current_path() / "q.jsonl");
}

TEST(Job, ReadsVariablesNumbersSizesAndAnchors) {
  const ScopedVariable set("EBB_TEST_SET", "7");
  const ScopedVariable unset("EBB_TEST_UNSET", std::nullopt);
  const Job job = read_text(R"(
output_dir: /runs/${EBB_TEST_UNSET:a:b}-${EBB_TEST_SET}
seed: ${EBB_TEST_SET:0}
models:
  policy: {path: a/b, optimizer: &adam {lr: 1e-6, beta1: .5}}
  critic: {optimizer: {<<: *adam, lr: 0}}
rewards: [{model: a/c}]
data: {train: p.jsonl}
train: {steps: 1e3, microbatch_tokens: 16_384}
memory: {device_budget: 1.5GiB, host_budget: 2 GB}
)");
  EXPECT_EQ(job.output_dir, "/runs/a:b-7");
  EXPECT_EQ(job.seed, 7);
  EXPECT_EQ(job.policy.rate.peak, 1e-6);
  EXPECT_EQ(job.critic.rate.peak, 0);
  EXPECT_EQ(job.critic.optimizer.beta1, 0.5);
  EXPECT_EQ(job.train.steps, 1000);
  EXPECT_EQ(job.train.microbatch_tokens, 16384);
  EXPECT_EQ(job.memory.device_budget, 3 << 29);
  EXPECT_EQ(job.memory.host_budget, 2'000'000'000);
  EXPECT_THAT(job.record.yaml, ::testing::HasSubstr(" lr: 1.0e-06\n"));
  EXPECT_EQ(read_text(job.record.yaml).record.yaml, job.record.yaml);
}

TEST(Job, RaisesATemperatureThatIsTooSmallToComputeWith) {
  const fs::path file = source_dir() / "configs/tiny/grpo.yaml";
  ::testing::internal::CaptureStderr();
  const Job job = Job::read(file, {"rollout.temperature=1e-9", "validation.temperature=1e-8"});
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::HasSubstr("rollout.temperature is raised"));
  EXPECT_EQ(job.rollout.temperature, 1e-5);
  EXPECT_EQ(job.validation.temperature, 1e-5);
  EXPECT_EQ(Job::read(file, {"validation.temperature=0"}).validation.temperature, 0);
}

TEST(Job, TheResolvedJobReadsAsItself) {
  for (const std::string& algorithm : algorithm_names()) {
    std::vector<std::string> settings = kEveryReward;
    settings.insert(settings.end(), {"algorithm.name=" + algorithm, "rollout.samples_per_prompt=2",
                                     "data.validation=[a.csv, 'b*.csv']",
                                     "data.template_variables={think: False, n: 2, tag: [x]}"});
    const Job job = read_text(kLeast, settings);
    EXPECT_EQ(job.data.format.template_variables.dump(), R"({"think":false,"n":2,"tag":["x"]})");
    EXPECT_EQ(read_text(job.record.yaml).record.yaml, job.record.yaml);
  }
}

/// What follows "unknown key; " in the refusal of a job.
std::string suggestion(const std::string& lines, const std::vector<std::string>& overrides = {}) {
  try {
    read_text(kLeast + lines, overrides);
  } catch (const InputError& error) {
    const std::string message = error.what();
    return message.substr(message.find("; ") + 2);
  }
  return "the job was accepted";
}

TEST(Job, AnUnknownKeyGetsOnlyCloseSuggestions) {
  for (const auto& [key, expected] : std::vector<std::pair<std::string, std::string>>{
           {"train.Steps", "train.steps"},
           {"rollout.max-new-tokens", "rollout.max_new_tokens"},
           {"rollout.top_q", "rollout.top_k or rollout.top_p"},
           {"models.critic.lr", "models.critic.optimizer.lr"},
           {"checkpoints.every", "checkpoint"},
           {"memory.disk", "memory.disk_path or memory.disk_budget"}}) {
    EXPECT_EQ(suggestion("", {key + "=1"}), "did you mean " + expected + "?");
  }
  EXPECT_THAT(suggestion("", {"checkpoint.banana=1"}),
              ::testing::StartsWith("checkpoint takes every, "));
  EXPECT_THAT(suggestion("wandb_mode: 1"), ::testing::StartsWith("a job takes "));
  EXPECT_THAT(suggestion("", {"train.sleep=1"}), ::testing::StartsWith("train takes "));
}

TEST(Job, AnUnknownKeyMayBeAPeersNameForOurs) {
  for (const auto& [key, expected] : std::vector<std::pair<std::string, std::string>>{
           {"learning_rate", "models.policy.optimizer.lr"},
           {"models.critic.optimizer.learning_rate", "models.critic.optimizer.lr"},
           {"actor_rollout_ref.actor.optim.lr", "models.policy.optimizer.lr"},
           {"critic.optim.lr", "models.critic.optimizer.lr"},
           {"rollout.num_generations", "rollout.samples_per_prompt"},
           {"rollout.n_samples_per_prompt", "rollout.samples_per_prompt"},
           {"data.train_files", "data.train"},
           {"train.batch_size", "train.minibatch_samples or train.examples_per_step"},
           {"train.total_epochs", "train.data_epochs"},
           {"trainer.total_epochs", "train.data_epochs"}}) {
    EXPECT_THAT(suggestion("", {key + "=1"}),
                ::testing::StartsWith("did you mean " + expected + "?"))
        << key;
  }
  EXPECT_EQ(
      suggestion("actor_rollout_ref.rollout.n: 8"),
      "did you mean rollout.samples_per_prompt? It is called actor_rollout_ref.rollout.n in verl");
}

TEST(Job, AnErrorNamesTheLineAndTheKey) {
  for (const auto& [lines, message] : std::vector<std::pair<std::string, std::string>>{
           {"train:\n  stpes: 3",
            "job.yaml:5: train.stpes: unknown key; did you mean train.steps?"},
           {"steps: 3", "did you mean train.steps?"},
           {"train.steps: 3", "a file nests its keys"},
           {"train: {steps: 2.5}",
            "job.yaml:4: train.steps: expected a whole number that is at least 0"},
           {"train: [1]", "train: expected keys and values"},
           {"seed: [1]", "seed: expected a single value, got a list"},
           {"rollout: {temperature: 0}",
            "rollout.temperature: expected a number that is above 0, got '0'"},
           {"algorithm: {kl_coef: nan}", "got 'nan'"},
           {"algorithm: {name: sac}", "expected one of ppo, grpo, dr_grpo"},
           {"algorithm: {name: grpo}", "rollout.samples_per_prompt: grpo compares"},
           {"memory: {device_budget: 24G}", "expected a size such as"},
           {"algorithm: {name: sft}\ntrain: {epochs: 3}", "sft makes one update a step"},
           {"validation: {every: 5}", "there is no data.validation"},
           {"seed: 1\nseed: 2", "job.yaml:5: the key 'seed' appears twice"},
           {"seed: ${EBB_TEST_UNSET}", "EBB_TEST_UNSET is not set"},
           {"seed: {", "bad YAML"},
           {"train:\n\tsteps: 1", "indent with spaces, not tabs"},
           {"seed:\u00A01\ndevice: cpu", "line 4 has a no-break space"},
           {"```", "remove the Markdown code fences"},
           {"---\nseed: 1", "expected one YAML document"},
           {"includes: [job.yaml]", "in a cycle"},
           {"includes: [none.yaml]", "job.yaml:4: includes: there is no file"},
           {"a: &a [*a]", "nest more than 32 deep"}}) {
    const std::string yaml = kLeast + lines;
    EXPECT_REFUSED(read_text(yaml), InputError, message);
  }
  EXPECT_REFUSED(read_text("seed: 1"), InputError, "models.policy.path: missing");
  EXPECT_REFUSED(
      read_text(kLeast, {"models.policy.optimiser.lr=1"}), InputError,
      "command line: models.policy.optimiser: unknown key; did you mean models.policy.optimizer?");
  EXPECT_REFUSED(read_text(kLeast, {"rewards.0.rule=exact"}), InputError,
                 "just one of model, rule");
  EXPECT_REFUSED(read_text(kLeast, {"models.policy.lora.alpha=8"}), InputError,
                 "lora.rank: missing");
  EXPECT_REFUSED(read_text(kLeast, {"seed"}), InputError, "expected key=value");
  EXPECT_REFUSED(read_text(kLeast, {"rewards.3.weight=1"}), InputError, "a list of 1");
}

TEST(Job, RefusesAJudgeThatCannotWork) {
  const std::string judge =
      "rewards=[{judge: big, url: 'http://localhost/v1', prompt_template: '{response}'}]";
  for (const auto& [setting, message] : std::vector<std::pair<std::string, std::string>>{
           {"url=null", "a judge needs the url"},
           {"python=a.py:f", "just one of"},
           {"prompt_template=Rate it", "needs a prompt_template with {response}"},
           {"prompt_template=Rate {response} for {question}", "has {question}, which is none of"},
           {"request.stream=true", "request cannot set 'stream'"},
           {"verdicts={good: high}", "expected a number for 'good'"},
           {"verdicts={good: 1, Good: 0}", "'Good' is there twice"},
           {"api_key=${EBB_TEST_UNSET}", "EBB_TEST_UNSET is not set"}}) {
    const std::vector<std::string> overrides = {judge, "rewards.0." + setting};
    EXPECT_REFUSED(read_text(kLeast, overrides), InputError, message);
  }
}

TEST(Job, ReadsFilesAsEditorsSaveThem) {
  const std::string clean = kLeast + "algorithm:\n  kl_coef: 1e-6\n";
  std::string windows;
  for (const char letter : clean) windows += letter == '\n' ? "\r\n\r\n" : std::string{letter};
  std::string utf16 = "\xFF\xFE";
  for (const char letter : windows) utf16 += {letter, '\0'};
  const TempDir folder;
  const auto read = [&](const std::string& bytes) {
    return Job::read(folder.write("mes données/job é.yaml", bytes)).record.yaml;
  };
  EXPECT_THAT(read(clean), ::testing::HasSubstr("/mes données/p.jsonl"));
  for (const std::string& bytes : {windows, "\xEF\xBB\xBF" + clean, utf16}) {
    EXPECT_EQ(read(bytes), read(clean));
  }
}

TEST(Job, AliasesCannotMultiplyWithoutLimit) {
  std::string laughs = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 28; ++i)
    laughs += concat("a", i, ": &a", i, " [*a", i - 1, ", *a", i - 1, "]\n");
  EXPECT_REFUSED(read_text(laughs), InputError, "more than 20000 keys and values");
  const std::string long_text(400'000, 'x');
  EXPECT_REFUSED(read_text("a: &a " + long_text + "\nb: [*a, *a]"), InputError,
                 "limit of 1.00 MiB");
  EXPECT_REFUSED(read_text(std::string(2 << 20, '#')), InputError, "limit of 1.00 MiB");
}

TEST(Job, IncludesCannotMultiplyWithoutLimit) {
  const TempDir folder;
  const auto chain = [&](int files, int copies) {
    for (int i = 0; i < files; ++i) {
      const std::vector<std::string> names(copies, concat(i + 1, ".yaml"));
      folder.write(concat(i, ".yaml"), "includes: [" + join(names) + "]");
    }
    folder.write(concat(files, ".yaml"), std::string(10'000, '#'));
    return folder.path() / "0.yaml";
  };
  EXPECT_REFUSED(Job::read(chain(30, 2)), InputError, "limit of 1.00 MiB");
  EXPECT_REFUSED(Job::read(chain(40, 1)), InputError, "includes nest more than 32 deep");
  EXPECT_REFUSED(read_text("includes: /dev/zero"), InputError, "is a pipe or a device");
}

TEST(Job, WhatNoOneMeantIsAnInputError) {
  const std::string long_name(300, 'x');
  for (const auto& [yaml, message] : std::vector<std::pair<std::string, std::string>>{
           {", a", "job.yaml:1: bad YAML: a value cannot start here"},
           {"{a: 1},", "a value cannot start here"},
           {std::string(5000, '['), "nest more than 32 deep"},
           {"includes: " + long_name, "there is no file"},
           {"output_dir: /" + long_name, "output_dir: cannot use"},
           {"data: {train: " + long_name + "}", "data.train: cannot use"},
           {"models: {policy: {path: " + long_name + "}}", "path: cannot use"},
           {R"(output_dir: "a\0b")", "holds a NUL"}}) {
    const std::string text = yaml;
    EXPECT_REFUSED(read_text(text), InputError, message);
  }
  EXPECT_REFUSED(read_text(kLeast, {"seed=,"}), InputError, "a value cannot start here");
  EXPECT_REFUSED(read_text(kLeast, {join(std::vector<std::string>(50'000, "a"), ".") + "=1"}),
                 InputError, "nest more");
}

TEST(Job, NeverHoldsTheHubsToken) {
  const std::string secret = "made-up-and-long-enough";
  const ScopedVariable token("HF_TOKEN", secret);
  const ScopedVariable copy("EBB_TEST_COPY", secret);
  using ::testing::HasSubstr;
  const auto refused = ::testing::ThrowsMessage<InputError>(
      ::testing::AllOf(HasSubstr("may not hold HF_TOKEN"), ::testing::Not(HasSubstr(secret))));
  for (const std::string& setting : std::vector<std::string>{
           "rewards.1.url=http://localhost/?key=${HF_TOKEN}", "seed=${EBB_TEST_COPY}", secret}) {
    EXPECT_THAT([&] { read_text(kLeast, {setting}); }, refused) << setting;
  }
  const ScopedVariable short_token("HF_TOKEN", "short");
  EXPECT_THAT([] { read_text(kLeast + "output_dir: ${HF_TOKEN:a}"); }, refused);
}

TEST(Job, TheReferenceDescribesEveryKey) {
  std::string manual;
  for (const char* page : {"jobs.md", "algorithms.md", "data.md", "rewards.md", "trackers.md"}) {
    manual += read_file(source_dir() / "docs" / page);
  }
  for (const std::string& key : read_text(kLeast, kEveryReward).record.keys) {
    const std::string name = key.substr(key.rfind('.') + 1);
    EXPECT_TRUE(manual.find(name + "`") != std::string::npos) << key;
  }
}

}  // namespace
}  // namespace ebb::testing
