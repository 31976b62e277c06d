#include "trainer/config/job.h"

namespace ebb {
namespace {

// Far above any real job, and low enough that products of them do not overflow.
constexpr double kMostCount = 1 << 24;

constexpr Bounds kCount{.least = 1, .most = kMostCount};
constexpr Bounds kCountOrZero{.least = 0, .most = kMostCount};
constexpr Bounds kPositive{.least = 0, .least_excluded = true};
constexpr Bounds kNotNegative{.least = 0};
constexpr Bounds kShare{.least = 0, .most = 1};
constexpr Bounds kBelowOne{.least = 0, .most = 1, .most_excluded = true};

void read_algorithm(Section& in, AlgorithmOptions& options) {
  in.read_choice("name", options.name, {"ppo", "grpo"});
  options = AlgorithmOptions::defaults_of(options.name);
  in.read("kl_coef", options.kl_coef, kNotNegative);
  in.read_choice("kl_in", options.kl_in, {"reward", "loss"});
  in.read_choice("kl_estimator", options.kl_estimator, {"k1", "k2", "k3"});
  in.read("kl_target", options.kl_target, kPositive);
  in.read("kl_horizon", options.kl_horizon, kPositive);
  in.read("kl_input_clamp", options.kl_clamps.input, kPositive);
  in.read("kl_output_clamp", options.kl_clamps.output, kPositive);
  in.read("gamma", options.gamma, kShare);
  in.read("lam", options.lam, kShare);
  in.read("group_epsilon", options.group_epsilon, kPositive);
  in.read("whiten_advantages", options.whiten_advantages);
  in.read("clip", options.clip.low, kShare);
  std::optional<double> clip_high;
  in.read("clip_high", clip_high, kNotNegative);
  options.clip.high = clip_high.value_or(options.clip.low);
  in.read("dual_clip", options.clip.dual, {.least = 1, .least_excluded = true});
  in.read("value_clip", options.value_clip, kPositive);
  in.read("entropy_coef", options.entropy_coef, kNotNegative);
  in.read_choice("aggregation", options.aggregation,
                 {"token_mean", "sequence_mean", "sequence_sum"});
  in.read("critic_warmup_steps", options.critic_warmup_steps, kCountOrZero);
}

void read_source(Section& in, const std::string& path_key, ModelJob& model) {
  model.path_key = in.name() + "." + path_key;
  in.read_model(path_key, model.path);
  in.read_choice("init", model.init, {"pretrained", "random"});
  in.read("generated_tokenizer", model.generated_tokenizer);
}

void read_switches(Section& in, ModelJob& model,
                   const std::vector<std::pair<std::string, State>>& switches) {
  std::optional<bool> all;
  in.read("free_memory", all);
  for (const auto& [key, state] : switches) {
    std::optional<bool> own;
    in.read(key, own);
    if (own || all) model.offloads[state] = own ? *own : *all;
  }
}

void read_frozen_model(Section& in, const std::string& path_key, ModelJob& model) {
  read_source(in, path_key, model);
  read_switches(in, model, {{"offload_weights", State::kWeights}});
}

void read_optimizer(Section& in, TrainedModelJob& model) {
  in.read("lr", model.rate.peak, kNotNegative);
  in.read_choice("schedule", model.rate.decay, {"constant", "linear", "cosine"});
  in.read("warmup_steps", model.rate.warmup_steps, kCountOrZero);
  in.read("min_lr", model.rate.least, kNotNegative);
  in.read("beta1", model.optimizer.beta1, kBelowOne);
  in.read("beta2", model.optimizer.beta2, kBelowOne);
  in.read("eps", model.optimizer.eps, kPositive);
  in.read("weight_decay", model.optimizer.weight_decay, kNotNegative);
  in.read("max_grad_norm", model.optimizer.max_grad_norm, kNotNegative);
}

void read_trained_model(Section& in, TrainedModelJob& model) {
  read_source(in, "path", model);
  read_switches(in, model,
                {{"offload_weights", State::kWeights},
                 {"offload_main_weights", State::kMainWeights},
                 {"offload_optimizer_states", State::kOptimizerStates},
                 {"free_grad_buffers", State::kGradBuffers}});
  in.section("optimizer", [&](Section& optimizer) { read_optimizer(optimizer, model); });
}

void read_models(Section& in, Job& job) {
  in.section("policy", [&](Section& model) { read_trained_model(model, job.policy); });
  in.section("reference", [&](Section& model) { read_frozen_model(model, "path", job.reference); });
  in.section("critic", [&](Section& model) { read_trained_model(model, job.critic); });
}

void read_reward(Section& in, RewardJob& reward) {
  reward.key = in.name();
  std::string rule = "none";
  in.read_word("rule", rule, {"none", "length"});
  if (rule == "length") {
    in.read("target", reward.target_length.emplace(0), kCountOrZero);
    return in.read("weight", reward.weight);
  }
  read_frozen_model(in, "model", reward);
  in.read("label", reward.label);
  in.read_choice("output", reward.output, {"auto", "probability", "logit"});
  in.read("weight", reward.weight);
}

void read_data(Section& in, DataJob& data) {
  in.read_path("train", data.train);
  in.read("prompt_key", data.prompt_key);
  in.read("max_prompt_tokens", data.max_prompt_tokens, kCount);
  in.read_choice("overlong", data.overlong, {"refuse", "drop", "cut"});
  in.read("shuffle", data.shuffle);
  in.read("random_prompt_tokens", data.random_prompt_tokens, kCount);
}

void read_rollout(Section& in, RolloutJob& rollout) {
  in.read("prompts_per_step", rollout.prompts_per_step, kCount);
  in.read("samples_per_prompt", rollout.samples_per_prompt, kCount);
  in.read("max_new_tokens", rollout.max_new_tokens, kCount);
  in.read("temperature", rollout.temperature, kPositive);
  in.read("top_k", rollout.top_k, kCountOrZero);
  in.read("top_p", rollout.top_p, {.least = 0, .most = 1, .least_excluded = true});
  in.read("ignore_eos", rollout.ignore_eos);
  in.read("random_min_new_tokens", rollout.random_min_new_tokens, kCount);
  in.read("max_rows", rollout.max_rows, {.least = 1, .most = 32768});
  in.read("cache_tokens", rollout.cache_tokens, {.least = 1, .most = 0x1p30});
}

void read_train(Section& in, TrainJob& train) {
  in.read("steps", train.steps, kCountOrZero);
  in.read("epochs", train.epochs, {.least = 1, .most = 1000});
  in.read("minibatch_samples", train.minibatch_samples, kCount);
  in.read("microbatch_tokens", train.microbatch_tokens, kCount);
  enum class Wish { kNone, kSelective, kFull, kAuto } recompute = Wish::kAuto;
  in.read_choice("recompute", recompute, {"none", "selective", "full", "auto"});
  if (recompute != Wish::kAuto) train.recompute = static_cast<Recompute>(recompute);
  in.read_word("precision", train.precision, {"auto", "fp32", "bf16", "fp16"});
  in.read("accumulate_allreduce_grads_in_fp32", train.accumulate_allreduce_grads_in_fp32);
  in.section("loss_scale", [&](Section& scale) {
    scale.read("initial", train.loss_scale.initial, kPositive);
    scale.read("min", train.loss_scale.least, kPositive);
    scale.read("hysteresis", train.loss_scale.hysteresis, kCount);
    scale.read("window", train.loss_scale.window, kCount);
  });
  in.read("logged_samples", train.logged_samples, kCountOrZero);
  in.read("export", train.export_policy);
  in.read("peak_tflops", train.peak_tflops, kPositive);
  in.read("profile_step", train.profile_step, kCount);
  in.read("timeline", train.timeline);
}

void read_memory(Section& in, MemoryJob& memory) {
  in.read("backend", memory.backend);
  in.read_choice("offload", memory.offload, {"auto", "none", "all"});
  in.read_bytes("device_budget", memory.device_budget);
  in.read_bytes("host_budget", memory.host_budget);
  in.read("overlap", memory.overlap);
  in.read("bucket_size_mb", memory.bucket_size_mb, kCountOrZero);
}

void read_parallel(Section& in, ParallelJob& parallel) {
  in.read("tensor", parallel.tensor, kCount);
  in.read("pipeline", parallel.pipeline, kCount);
  in.read("expert", parallel.expert, kCount);
  in.read_choice("sharding", parallel.sharding, {"none", "optimizer", "full"});
  in.read("timeout_seconds", parallel.timeout_seconds, kCount);
}

void read_job(Section& in, Job& job) {
  in.read_path("output_dir", job.output_dir, /*from_working_directory=*/true);
  in.read("seed", job.seed);
  in.read_word("device", job.device, {"auto", "cpu", "cuda"});
  in.section("algorithm", [&](Section& part) { read_algorithm(part, job.algorithm); });
  in.section("models", [&](Section& part) { read_models(part, job); });
  in.list("rewards", [&](Section& part) { read_reward(part, job.rewards.emplace_back()); });
  in.section("data", [&](Section& part) { read_data(part, job.data); });
  in.section("rollout", [&](Section& part) { read_rollout(part, job.rollout); });
  in.section("train", [&](Section& part) { read_train(part, job.train); });
  in.section("memory", [&](Section& part) { read_memory(part, job.memory); });
  in.section("parallel", [&](Section& part) { read_parallel(part, job.parallel); });
  in.section("checkpoint", [&](Section& part) {
    part.read("every", job.checkpoint.every, kCountOrZero);
    part.read("keep", job.checkpoint.keep, kCount);
  });
}

/// The rules that span several settings.
void check_job(const Job& job) {
  const auto expect = [&](bool holds, const std::string& key, const std::string& reason) {
    if (!holds) job.record.refuse(key, reason);
  };
  const auto check_source = [&](const ModelJob& model, bool needs_path) {
    const bool random = model.init == ModelJob::Init::kRandom;
    expect(!model.path.empty() || !(needs_path || random || model.generated_tokenizer),
           model.path_key, "missing; expected a folder or a Hugging Face name");
    expect(random || !model.generated_tokenizer, model.path_key,
           "generated_tokenizer needs init: random");
  };
  check_source(job.policy, true);
  check_source(job.reference, false);
  check_source(job.critic, false);
  for (const RewardJob& reward : job.rewards) check_source(reward, !reward.target_length);
  expect(!job.rewards.empty(), "rewards",
         "missing; expected a list with at least one {model: ...} or {rule: ...}");
  expect(job.data.train.empty() == job.data.random_prompt_tokens.has_value(), "data.train",
         job.data.train.empty() ? "missing; expected a JSON Lines file"
                                : "cannot be combined with data.random_prompt_tokens");
  expect(job.policy.rate.least <= job.policy.rate.peak, "models.policy.optimizer.min_lr",
         "is above lr");
  expect(job.critic.rate.least <= job.critic.rate.peak, "models.critic.optimizer.min_lr",
         "is above lr");
  expect(job.train.loss_scale.least <= job.train.loss_scale.initial, "train.loss_scale.min",
         "is above initial");
  const int64_t samples = job.rollout.samples_per_step();
  expect(samples <= static_cast<int64_t>(kMostCount), "rollout.samples_per_prompt",
         concat("a step of ", samples, " samples is too large"));
  expect(job.train.minibatch_samples.value_or(0) <= samples, "train.minibatch_samples",
         concat("a step has only ", samples, " samples"));
  expect(job.algorithm.has_critic() || job.rollout.samples_per_prompt > 1,
         "rollout.samples_per_prompt", "grpo compares a prompt's samples, so it needs at least 2");
  expect(job.algorithm.has_critic() || job.algorithm.critic_warmup_steps == 0,
         "algorithm.critic_warmup_steps", "grpo has no critic");
  expect(job.rollout.random_min_new_tokens <= job.rollout.max_new_tokens,
         "rollout.random_min_new_tokens", "is above max_new_tokens");
  expect(job.train.profile_step <= job.train.steps, "train.profile_step", "is after the last step");
  if (job.algorithm.kl_target) {
    expect(job.algorithm.kl_coef > 0, "algorithm.kl_target", "a kl_coef of 0 cannot adapt");
    expect(job.algorithm.kl_horizon >= static_cast<double>(samples), "algorithm.kl_horizon",
           concat("is shorter than a step of ", samples, " samples"));
  }
  expect(job.parallel.tensor == 1, "parallel.tensor",
         "tensor parallelism is not supported; expected 1");
  expect(job.parallel.pipeline == 1, "parallel.pipeline",
         "pipeline parallelism is not supported; expected 1");
  expect(job.parallel.expert == 1, "parallel.expert",
         "expert parallelism is not supported; expected 1");
  expect(job.parallel.sharding != ParallelJob::Sharding::kFull, "parallel.sharding",
         "full sharding is not supported; expected none or optimizer");
}

}  // namespace

Job Job::read(const fs::path& file, const std::vector<std::string>& overrides) {
  Job job{.output_dir = "runs" / file.stem()};
  job.record =
      Section::read_root(read_job_tree(file, overrides), [&](Section& in) { read_job(in, job); });
  check_job(job);
  return job;
}

}  // namespace ebb
