#include "trainer/config/job.h"

#include <charconv>

#include "algorithms/registry.h"
#include "core/log.h"
#include "trainer/config/data_keys.h"
#include "trainer/config/episode_keys.h"
#include "trainer/config/reward_keys.h"
#include "trainer/config/saved_job.h"
#include "trainer/track/trackers.h"

namespace ebb {
namespace {

using namespace bounds;

constexpr Bounds kRanks{.least = 1, .most = 1024};

void read_source(Section& in, const std::string& path_key, ModelJob& model) {
  model.path_key = in.name() + "." + path_key;
  in.read_model(path_key, model.path);
  in.read("revision", model.revision);
  in.read_choice("init", model.init, {"pretrained", "random"});
  in.read("generated_tokenizer", model.generated_tokenizer);
  in.read_choice("tokenizer_pipeline", model.tokenizer_pipeline, {"auto", "class", "declared"});
  in.read_choice("weight_precision", model.weight_precision, {"auto", "fp8"});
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
  in.read("warmup_ratio", model.rate.warmup_ratio, kShare);
  in.read("min_lr", model.rate.least, kNotNegative);
  in.read("beta1", model.optimizer.beta1, kBelowOne);
  in.read("beta2", model.optimizer.beta2, kBelowOne);
  in.read("eps", model.optimizer.eps, kPositive);
  in.read("weight_decay", model.optimizer.weight_decay, kNotNegative);
  in.read("max_grad_norm", model.optimizer.max_grad_norm, kNotNegative);
  in.read_choice("moments", model.optimizer.moments, {"fp32", "bf16", "int8"});
}

void read_trained_model(Section& in, TrainedModelJob& model) {
  read_source(in, "path", model);
  read_switches(in, model,
                {{"offload_weights", State::kWeights},
                 {"offload_main_weights", State::kMainWeights},
                 {"offload_optimizer_states", State::kOptimizerStates},
                 {"free_grad_buffers", State::kGradBuffers}});
  in.section("optimizer", [&](Section& optimizer) { read_optimizer(optimizer, model); });
  in.section("lora", [&](Section& lora) {
    lora.read("rank", model.lora.rank, {.least = 0, .most = 65536});
    lora.read("alpha", model.lora.alpha, kPositive);
    lora.read_list("targets", model.lora.targets);
    lora.read("merge", model.lora.merge);
  });
  in.read("balance_coef", model.balance_coef, kNotNegative);
}

void read_models(Section& in, Job& job) {
  in.section("policy", [&](Section& model) { read_trained_model(model, job.policy); });
  in.section("reference", [&](Section& model) { read_frozen_model(model, "path", job.reference); });
  in.section("critic", [&](Section& model) { read_trained_model(model, job.critic); });
  if (!job.algorithm.registered) return;
  for (const RoleSpec& role : job.algorithm.registered->roles) {
    if (role.name == kPolicyRole || role.name == kReferenceRole || role.name == kCriticRole)
      continue;
    TrainedModelJob& settings = job.other_models[role.name];
    settings.rate = (role.head == HeadKind::kScalar ? Job().critic : Job().policy).rate;
    in.section(role.name, [&](Section& model) {
      role.trained ? read_trained_model(model, settings)
                   : read_frozen_model(model, "path", settings);
    });
  }
}

void read_reward(Section& in, RewardJob& reward) {
  reward.key = in.name();
  if (reward.name.empty()) reward.name = reward.key.substr(reward.key.rfind('.') + 1);
  in.read("name", reward.name);
  in.read("weight", reward.weight);
  in.read("on_error", reward.on_error, {.least = -1e30, .most = 1e30});
  detail::read_text_reward(in, reward);
  if (reward.text) return;
  read_frozen_model(in, "model", reward);
  in.read("label", reward.label);
  in.read_choice("output", reward.output, {"auto", "probability", "logit"});
  in.read_choice("input", reward.input, {"auto", "ids", "chat"});
  in.read("normalize", reward.normalize);
}

void read_stops(Section& in, RolloutJob& rollout) {
  in.read_list("stop", rollout.stop);
  if (std::ranges::count(rollout.stop, "") > 0) in.refuse("stop holds an empty text");
  std::vector<std::string> ids;
  in.read_list("stop_token_ids", ids);
  for (const std::string& text : ids) {
    int32_t& id = rollout.stop_token_ids.emplace_back(-1);
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, id).ptr != end || id < 0) {
      in.refuse("stop_token_ids holds '" + text + "', which is no token id. Texts go in stop");
    }
  }
}

void raise_tiny_temperature(const char* section, double& temperature) {
  if (temperature == 0 || temperature >= detail::kLeastTemperature) return;
  temperature = detail::kLeastTemperature;
  log::warning(section, ".temperature is raised to ", temperature,
               ", the least that the kernels can compute with");
}

void read_rollout(Section& in, RolloutJob& rollout) {
  in.read("prompts_per_step", rollout.prompts_per_step, kCount);
  in.read("samples_per_prompt", rollout.samples_per_prompt, kCount);
  in.read("max_new_tokens", rollout.max_new_tokens, kCount);
  in.read("temperature", rollout.temperature, kPositive);
  raise_tiny_temperature("rollout", rollout.temperature);
  in.read("top_k", rollout.top_k, kCountOrZero);
  in.read("top_p", rollout.top_p, kPositiveShare);
  in.read("ignore_eos", rollout.ignore_eos);
  read_stops(in, rollout);
  in.read("random_min_new_tokens", rollout.random_min_new_tokens, kCount);
  std::optional<int64_t> max_rows;
  in.read("max_rows", max_rows, {.least = 1, .most = 32768});
  rollout.max_rows = max_rows.value_or(rollout.max_rows);
  rollout.max_rows_given = max_rows.has_value();
  in.read("cache_tokens", rollout.cache_tokens, {.least = 1, .most = 0x1p30});
  in.read("max_turns", rollout.max_turns, {.least = 1, .most = 65536});
  in.read("max_episode_tokens", rollout.max_episode_tokens, {.least = 2, .most = kMostCount});
  in.read("partial", rollout.partial.enabled);
  in.read("routing_replay", rollout.routing_replay);
  in.read_choice("cache_precision", rollout.cache_precision, {"auto", "fp8"});
  in.read("extra_prompts", rollout.partial.extra_prompts, kCount);
  in.read("max_staleness", rollout.partial.max_staleness, kCount);
}

void read_train(Section& in, TrainJob& train) {
  in.read("data_epochs", train.data_epochs, {.least = 0, .most = 1e6, .least_excluded = true});
  std::optional<int64_t> steps = train.data_epochs ? std::nullopt : std::optional(train.steps);
  in.read("steps", steps, kCountOrZero);
  if (steps && train.data_epochs)
    in.refuse("expected just one of steps and data_epochs. Set the other to null");
  train.steps = steps.value_or(0);
  in.read("examples_per_step", train.examples_per_step, kCount);
  in.read("epochs", train.epochs, {.least = 1, .most = 1000});
  in.read("minibatch_samples", train.minibatch_samples, kCount);
  in.read("microbatch_tokens", train.microbatch_tokens, kCount);
  enum class Wish { kNone, kSelective, kFull, kAuto } recompute = Wish::kAuto;
  in.read_choice("recompute", recompute, {"none", "selective", "full", "auto"});
  if (recompute != Wish::kAuto) train.recompute = static_cast<Recompute>(recompute);
  in.read_word("precision", train.precision, {"auto", "fp32", "bf16", "fp16"});
  in.read_choice("matmul_precision", train.matmul_precision, {"auto", "fp8"});
  in.read("exact_rollout", train.exact_rollout);
  in.read("accumulate_allreduce_grads_in_fp32", train.accumulate_allreduce_grads_in_fp32);
  in.section("loss_scale", [&](Section& scale) {
    scale.read("initial", train.loss_scale.initial, kPositive);
    scale.read("min", train.loss_scale.least, kPositive);
    scale.read("hysteresis", train.loss_scale.hysteresis, kCount);
    scale.read("window", train.loss_scale.window, kCount);
  });
  in.read("max_skipped_updates", train.max_skipped_updates, kCount);
  in.read("logged_samples", train.logged_samples, kCountOrZero);
  in.read("export", train.export_policy);
  in.read_bytes("export_shard_size", train.export_shard_size);
  in.read("peak_tflops", train.peak_tflops, kPositive);
  in.read("profile_step", train.profile_step, kCount);
  in.read("timeline", train.timeline);
  in.read("tensorboard", train.tensorboard);
}

void read_validation(Section& in, ValidationJob& validation) {
  in.read("every", validation.every, kCountOrZero);
  in.read("max_examples", validation.max_examples, kCount);
  in.read("samples_per_prompt", validation.samples_per_prompt, kCount);
  in.read("temperature", validation.temperature, kNotNegative);
  if (validation.temperature) raise_tiny_temperature("validation", *validation.temperature);
  in.read("top_k", validation.top_k, kCountOrZero);
  in.read("top_p", validation.top_p, kPositiveShare);
  in.read("pass_threshold", validation.pass_threshold);
  in.read("at_start", validation.at_start);
  in.read("logged_samples", validation.logged_samples, kCountOrZero);
}

void read_memory(Section& in, MemoryJob& memory) {
  in.read("backend", memory.backend);
  in.read_choice("offload", memory.offload, {"auto", "none", "all"});
  in.read_bytes("device_budget", memory.device_budget);
  in.read_bytes("host_budget", memory.host_budget);
  in.read("overlap", memory.overlap);
  in.read_choice("stream_layers", memory.stream_layers, {"auto", "never", "always"});
  in.read_path("disk_path", memory.disk_path, /*from_working_directory=*/true);
  in.read_bytes("disk_budget", memory.disk_budget);
  in.read("bucket_size_mb", memory.bucket_size_mb, kCountOrZero);
}

void read_parallel(Section& in, ParallelJob& parallel) {
  in.read("data", parallel.data, kRanks);
  in.read("tensor", parallel.tensor, kRanks);
  in.read("pipeline", parallel.pipeline, kRanks);
  in.read("expert", parallel.expert, kRanks);
  in.read_choice("sharding", parallel.sharding, {"none", "optimizer", "full"});
  in.section("wrap", [&](Section& wrap) {
    wrap.read_choice("policy", parallel.wrap.policy, {"class", "size", "lora", "disabled"});
    std::vector<std::string> classes;
    wrap.read_list("class", classes);
    if (!classes.empty()) {
      parallel.wrap.layer_class = classes.front();
      parallel.wrap.further_classes.assign(classes.begin() + 1, classes.end());
    }
    wrap.read("lora", parallel.wrap.lora_units);
    wrap.read("min_parameters", parallel.wrap.min_parameters, {.least = 1});
  });
  in.read("timeout_seconds", parallel.timeout_seconds, kCount);
}

void read_sweep_axis(Section& in, SweepAxis& axis) {
  in.read("key", axis.key);
  const std::string leaf = axis.key.substr(axis.key.rfind('.') + 1);
  for (const char* fixed :
       {"output_dir", "sweep", "url", "command", "api_key", "headers", "mcp", "openenv"}) {
    if (leaf == fixed) in.refuse(leaf + " cannot be swept");
  }
  in.read_list("values", axis.values);
  const bool names_files = leaf == "path" || leaf == "model" || leaf == "train" ||
                           leaf == "validation" || leaf == "chat_template";
  for (std::string& value : axis.values) {
    const fs::path beside_job = fs::absolute(in.base_of("values") / value);
    const bool is_glob =
        value.find_first_of("*?[") != std::string::npos && !value.starts_with("hf://");
    if (names_files && (is_glob || fs::exists(beside_job))) value = beside_job.lexically_normal();
  }
  if (axis.key.empty() || axis.values.empty())
    in.refuse("expected a key and its values, as in {key: seed, values: [0, 1]}");
}

void read_job(Section& in, Job& job) {
  in.read_path("output_dir", job.output_dir, /*from_working_directory=*/true);
  in.read("seed", job.seed);
  in.read_word("device", job.device, {"auto", "cpu", "cuda"});
  in.section("algorithm", [&](Section& part) { job.algorithm = read_algorithm(part); });
  in.section("models", [&](Section& part) { read_models(part, job); });
  in.list("rewards", [&](Section& part) { read_reward(part, job.rewards.emplace_back()); });
  detail::read_episodes(in, job.episodes);
  in.section("data", [&](Section& part) { detail::read_data(part, job, read_reward); });
  in.section("rollout", [&](Section& part) { read_rollout(part, job.rollout); });
  in.section("train", [&](Section& part) { read_train(part, job.train); });
  in.section("validation", [&](Section& part) { read_validation(part, job.validation); });
  in.section("memory", [&](Section& part) { read_memory(part, job.memory); });
  in.section("parallel", [&](Section& part) { read_parallel(part, job.parallel); });
  job.trackers = detail::read_trackers(in);
  in.list("sweep", [&](Section& part) { read_sweep_axis(part, job.sweep.emplace_back()); });
  in.section("checkpoint", [&](Section& part) {
    part.read("every", job.checkpoint.every, kCountOrZero);
    part.read("minutes", job.checkpoint.minutes, kNotNegative);
    part.read("final", job.checkpoint.final);
    part.read("keep", job.checkpoint.keep, kCount);
    part.read_path("resume_from", job.checkpoint.resume_from, /*from_working_directory=*/true);
    part.read("best_metric", job.checkpoint.best_metric);
    part.read_choice("best_mode", job.checkpoint.best_mode, {"auto", "max", "min"});
  });
}

}  // namespace

const ModelJob& Job::model(const std::string& role) const {
  if (role == kReferenceRole) return reference;
  return trained_model(role);
}

const TrainedModelJob& Job::trained_model(const std::string& role) const {
  if (role == kPolicyRole) return policy;
  if (role == kCriticRole) return critic;
  require(other_models.contains(role), "the job has no section models.", role);
  return other_models.at(role);
}

Job Job::read(const fs::path& file, const std::vector<std::string>& overrides) {
  Job job{.output_dir = "runs" / file.stem()};
  job.record =
      Section::read_root(read_job_tree(file, overrides), [&](Section& in) { read_job(in, job); });
  job.rollout.has_episodes = job.episodes.enabled();
  ImportanceRule::Level& importance = job.algorithm.importance.level;
  if (job.rollout.partial.enabled && importance == ImportanceRule::Level::kAuto) {
    importance = ImportanceRule::Level::kToken;
  }
  job.record.yaml.insert(0, detail::kSavedJobHeader);
  for (const RewardJob& reward : job.rewards) detail::check_api_key(reward, job.record);
  // A run's own job can be read without its secrets, which only calling its rewards needs.
  if (!detail::is_saved_job(file)) job.record.require_secrets();
  job.check();
  return job;
}

}  // namespace ebb
