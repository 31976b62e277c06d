// The rules that span several settings.
#include <set>

#include "model/hub/hub.h"
#include "trainer/config/job.h"

namespace ebb {
namespace {

class Checks {
 public:
  explicit Checks(const Job& job) : job_(job) {}

  void models() const {
    source(job_.policy, true);
    source(job_.reference, false);
    source(job_.critic, false);
    trained(job_.policy, "models.policy");
    trained(job_.critic, "models.critic");
    for (const auto& [role, model] : job_.other_models) trained(model, "models." + role);
    if (!job_.algorithm.registered) return;
    for (const RoleSpec& role : job_.algorithm.registered->roles) {
      source(job_.model(role.name), role.needs_path);
    }
  }

  void training() const {
    if (job_.data.sources.empty()) {
      expect(job_.data.train.empty() == job_.data.random_prompt_tokens.has_value(), "data.train",
             job_.data.train.empty() ? "missing; expected a file, a list of files or a glob"
                                     : "cannot be combined with data.random_prompt_tokens");
    } else {
      mix();
    }
    expect(job_.validation.every == 0 || job_.data.has_validation(), "validation.every",
           "there is no data.validation");
    expect(!job_.validation.at_start || job_.data.has_validation(), "validation.at_start",
           "there is no data.validation");
    expect(
        !job_.checkpoint.best_metric.value_or("").starts_with("val/") || job_.data.has_validation(),
        "checkpoint.best_metric", "there is no data.validation");
    expect(job_.train.loss_scale.least <= job_.train.loss_scale.initial, "train.loss_scale.min",
           "is above initial");
    expect(job_.train.data_epochs || job_.train.profile_step <= job_.train.steps,
           "train.profile_step", "is after the last step");
  }

  void memory() const {
    const MemoryJob& memory = job_.memory;
    expect(!memory.disk_budget || !memory.disk_path.empty(), "memory.disk_budget",
           "there is no memory.disk_path");
    if (memory.stream_layers != MemoryJob::StreamLayers::kAlways) return;
    expect(memory.overlap && memory.offload != MemoryJob::Offload::kNone &&
               job_.parallel.sharding != ParallelJob::Sharding::kFull,
           "memory.stream_layers",
           "always cannot be combined with memory.overlap: false, memory.offload: none or "
           "parallel.sharding: full");
  }

  void rewards() const {
    const std::vector<DataSourceJob>& sources = job_.data.sources;
    for (int64_t i = 0;
         job_.algorithm.uses_rewards() && i < std::max<int64_t>(std::ssize(sources), 1); ++i) {
      const auto applies = [i](const RewardJob& reward) { return reward.applies_to(i); };
      expect(
          std::ranges::any_of(job_.rewards, applies) || job_.episodes.for_source(i).gives_rewards,
          sources.empty() ? "rewards" : sources[i].key + ".rewards",
          "missing; expected a list with at least one model, rule, python, judge, url or command");
    }
    std::set<std::string> names = {"mean", "std", "overlong", ""};
    if (job_.episodes.enabled()) names.insert("environment");
    for (const RewardJob& reward : job_.rewards) {
      source(reward, !reward.text);
      expect(names.insert(reward.name).second, reward.key + ".name",
             "the metric reward/" + reward.name + " is taken");
      const auto* rule = reward.text ? std::get_if<RuleOptions>(&*reward.text) : nullptr;
      expect(rule == nullptr || rule->kind != RuleOptions::Kind::kPattern || !rule->pattern.empty(),
             reward.key + ".pattern", "missing; expected a regular expression");
    }
  }

  void rl() const {
    const AlgorithmOptions& algorithm = job_.algorithm;
    const RolloutJob& rollout = job_.rollout;
    const int64_t samples = rollout.samples_per_step();
    expect(samples <= static_cast<int64_t>(kMostCount), "rollout.samples_per_prompt",
           concat("a step of ", samples, " samples is too large"));
    expect(job_.train.minibatch_samples.value_or(0) <= samples, "train.minibatch_samples",
           concat("a step has only ", samples, " samples"));
    expect(rollout.samples_per_prompt > 1 ||
               !(algorithm.compares_samples() || algorithm.filter_groups),
           "rollout.samples_per_prompt",
           algorithm.word() + " compares a prompt's samples, so it needs at least 2");
    expect(algorithm.has_critic() || algorithm.critic_warmup_steps == 0,
           "algorithm.critic_warmup_steps", algorithm.word() + " has no critic");
    expect(rollout.random_min_new_tokens <= rollout.max_new_tokens, "rollout.random_min_new_tokens",
           "is above max_new_tokens");
    expect(algorithm.overlong_buffer <= rollout.max_sampled_tokens(), "algorithm.overlong_buffer",
           rollout.has_episodes ? "is above the tokens that an episode can sample"
                                : "is above rollout.max_new_tokens");
    expect(!job_.data.max_tokens, "data.max_tokens",
           "is for sft, reward_model and dpo; set data.max_prompt_tokens");
    expect(job_.validation.temperature != 0 || job_.validation.samples_per_prompt == 1,
           "validation.temperature", "greedy samples are all the same, so one is enough");
    expect(!algorithm.reward_max || algorithm.reward_min < algorithm.reward_max,
           "algorithm.reward_min", "is not below reward_max");
    expect(!algorithm.mask_truncated || !rollout.ignore_eos || !rollout.stop.empty() ||
               !rollout.stop_token_ids.empty(),
           "algorithm.mask_truncated", "with rollout.ignore_eos, it would mask every response");
    if (!algorithm.kl_target) return;
    expect(algorithm.kl_coef > 0, "algorithm.kl_target", "a kl_coef of 0 cannot adapt");
    expect(algorithm.kl_horizon >= static_cast<double>(samples), "algorithm.kl_horizon",
           concat("is shorter than a step of ", samples, " samples"));
  }

  void episodes() const {
    const RolloutJob& rollout = job_.rollout;
    const EpisodeJob& episodes = job_.episodes;
    expect(!episodes.enabled() || job_.algorithm.is_rl(),
           episodes.agent       ? "agent"
           : episodes.has_tools ? "tools"
                                : "environment",
           job_.algorithm.word() + " samples nothing, so it has no episodes");
    expect(!episodes.agent || std::ranges::none_of(episodes.of_sources, &EpisodeJob::enabled),
           "agent", "an agent runs its own tools, so no source can have tools or an environment");
    expect(rollout.partial.enabled || !rollout.partial.extra_prompts, "rollout.extra_prompts",
           "needs rollout.partial: true");
    expect(rollout.partial.extra_prompts <= rollout.prompts_per_step, "rollout.extra_prompts",
           "is above prompts_per_step");
    expect(!rollout.partial.enabled || !episodes.agent, "rollout.partial",
           "cannot be combined with an agent, because a checkpoint cannot hold a running program");
    expect(!rollout.routing_replay || !episodes.agent, "rollout.routing_replay",
           "cannot be combined with an agent");
  }

  void exact_rollout() const {
    if (!job_.train.exact_rollout) return;
    const auto covers = [&](bool holds, const std::string& reason) {
      expect(holds, "train.exact_rollout", reason);
    };
    covers(job_.algorithm.is_rl(), job_.algorithm.word() + " samples nothing");
    covers(job_.parallel.tensor == 1,
           "does not cover parallel.tensor, whose sums over ranks have no fixed order");
    covers(job_.parallel.pipeline == 1,
           "does not cover parallel.pipeline, whose stages round the state that they hand on");
    covers(
        !job_.rollout.partial.enabled,
        "does not cover rollout.partial, which trains on tokens that older weights have sampled");
    covers(
        !job_.rollout.routing_replay,
        "cannot be combined with rollout.routing_replay. It gives the same routing without that");
  }

  void offline() const {
    const std::string& name = job_.algorithm.word();
    const std::string steps = name +
                              " makes one update a step; set train.steps or train.data_epochs, and "
                              "train.examples_per_step";
    expect(job_.train.epochs == 1, "train.epochs", steps);
    expect(!job_.train.minibatch_samples, "train.minibatch_samples", steps);
    expect(job_.rollout.cache_precision == Precision::kAuto, "rollout.cache_precision",
           name + " samples nothing");
    expect(!job_.data.random_prompt_tokens, "data.random_prompt_tokens",
           name + " needs data.train");
    expect(!job_.data.max_prompt_tokens, "data.max_prompt_tokens",
           name + " limits whole sequences; set data.max_tokens");
    expect(job_.algorithm.aggregation != Aggregation::kCappedSum, "algorithm.aggregation",
           name + " has no length cap");
  }

 private:
  void expect(bool holds, const std::string& key, const std::string& reason) const {
    if (!holds) job_.record.refuse(key, reason);
  }

  void mix() const {
    const DataJob& data = job_.data;
    expect(data.train.empty() && data.validation.empty() && !data.random_prompt_tokens,
           "data.sources",
           "cannot be combined with data.train, data.validation or data.random_prompt_tokens. Move "
           "the files into a source");
    std::set<std::string> names;
    bool trains = false;
    for (const DataSourceJob& source : data.sources) {
      expect(names.insert(source.name).second, source.key + ".name",
             "another source has this name");
      expect(!source.train.empty() || !source.validation.empty(), source.key + ".train",
             "missing; a source needs train, validation or both");
      trains |= !source.train.empty() && source.weight != 0;
    }
    expect(trains, "data.sources", "no source has train and a weight above 0");
  }

  void source(const ModelJob& model, bool needs_path) const {
    const bool random = model.init == ModelJob::Init::kRandom;
    expect(!model.path.empty() || !(needs_path || random || model.generated_tokenizer),
           model.path_key, "missing; expected a folder or a Hugging Face name");
    expect(random || !model.generated_tokenizer, model.path_key,
           "generated_tokenizer needs init: random");
    if (!model.revision) return;
    const std::string key = model.path_key.substr(0, model.path_key.rfind('.')) + ".revision";
    expect(is_hub_name(model.path), key, "needs a Hugging Face name in " + model.path_key);
    expect(is_hub_revision(*model.revision), key, "expected a branch, a tag or a commit");
  }

  void trained(const TrainedModelJob& model, const std::string& key) const {
    expect(model.rate.least <= model.rate.peak, key + ".optimizer.min_lr", "is above lr");
    expect(model.rate.warmup_steps == 0 || model.rate.warmup_ratio == 0,
           key + ".optimizer.warmup_ratio", "cannot be combined with warmup_steps");
    const fs::path folder = model.path;
    const bool may_be_adapter = folder.is_absolute() && !fs::exists(folder / "config.json");
    expect(model.lora.rank > 0 || may_be_adapter ||
               (!model.lora.alpha && model.lora.targets.empty() && model.lora.merge),
           key + ".lora.rank", "missing; without it, every parameter would be trained");
  }

  const Job& job_;
};

}  // namespace

void Job::check() const {
  const Checks checks(*this);
  checks.models();
  const bool reports_rewards = algorithm.registered && algorithm.registered->reports_rewards;
  if (algorithm.uses_rewards() || (reports_rewards && !rewards.empty())) {
    checks.rewards();
  } else if (algorithm.registered && !rewards.empty()) {
    record.refuse(rewards.front().key.substr(0, rewards.front().key.rfind('.')),
                  algorithm.word() + " uses no rewards");
  }
  checks.training();
  checks.memory();
  checks.episodes();
  checks.exact_rollout();
  algorithm.is_rl() ? checks.rl() : checks.offline();
}

}  // namespace ebb
