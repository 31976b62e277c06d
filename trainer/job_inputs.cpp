#include "trainer/job_inputs.h"

#include "core/log.h"
#include "core/text.h"
#include "data/text_encoder.h"
#include "model/files/config_file.h"
#include "model/files/weights.h"
#include "model/hub/hub.h"
#include "model/language_model.h"
#include "model/scalar_model.h"

namespace ebb {
namespace {

/// A folder without tokenizer files takes `fallback`, if there is one.
ModelSource open_source(const ModelJob& model, bool for_planning, RandomKey key,
                        const Tokenizer* fallback = nullptr) {
  const bool random = for_planning || model.init == ModelJob::Init::kRandom;
  const fs::path folder =
      locate_model(model.path, random ? ModelFiles::kDescription : ModelFiles::kAll);
  ModelConfig config = read_model_config(folder);
  const bool absent = !Tokenizer::exists_in(folder);
  const bool generated =
      model.generated_tokenizer || (absent && for_planning && fallback == nullptr);
  if (generated && !model.generated_tokenizer) {
    log::warning(model.path, " has no tokenizer, so the plan takes a made-up one");
  }
  const Tokenizer tokenizer = generated ? Tokenizer::generated(config.vocab_size)
                              : absent && fallback != nullptr ? *fallback
                                                              : Tokenizer::load(folder);
  require_input(tokenizer.size() <= config.vocab_size, folder.string(), ": the tokenizer has ",
                tokenizer.size(), " tokens, but vocab_size is only ", config.vocab_size);
  return {folder, std::move(config), tokenizer, random, key};
}

template <typename Head>
void check_files(const ModelSource& source) {
  if (!source.random) check_weights(Head(source.config, at::kFloat), source.folder);
}

void check_language_model(const ModelSource& source) {
  require_input(!source.config.is_classifier, "expected a language model, but ",
                source.folder.string(), " is a classifier");
  check_files<LanguageModel>(source);
}

void check_critic(const ModelSource& source) {
  require_input(source.config.is_decoder() && source.config.labels.size() <= 1,
                "expected a language model, or a decoder with one output");
  check_files<ScalarModel>(source);
}

/// A role that reads the policy's tokens, and starts from the policy unless it has a path.
ModelSource open_follower(const Job& job, const ModelJob& model, bool for_planning, RandomKey key,
                          const ModelSource& policy, void (*check)(const ModelSource&)) {
  if (model.path.empty()) return policy;
  return with_context(job.record.locate(model.path_key), [&] {
    ModelSource source = open_source(model, for_planning, key, &policy.tokenizer);
    check(source);
    require_input(source.tokenizer.same_vocabulary(policy.tokenizer),
                  "its tokenizer differs from the policy's, whose tokens it has to read");
    return source;
  });
}

int64_t find_label(const RewardJob& reward, const std::vector<std::string>& labels) {
  if (!reward.label) {
    require_input(labels.size() <= 1, "missing; the model has several outputs: ", join(labels));
    return 0;
  }
  const auto found = std::ranges::find(labels, *reward.label);
  require_input(found != labels.end(), "the model has no label '", *reward.label, "'; it has ",
                labels.empty() ? "none" : join(labels));
  return found - labels.begin();
}

RewardSource open_reward(const Job& job, const RewardJob& reward, bool for_planning,
                         RandomKey key) {
  ModelSource source = with_context(job.record.locate(reward.path_key), [&] {
    ModelSource opened = open_source(reward, for_planning, key);
    require_input(opened.random || opened.config.is_classifier,
                  "expected a sequence classifier, but ", reward.path, " is a language model");
    check_files<ScalarModel>(opened);
    return opened;
  });
  const int64_t label = with_context(job.record.locate(reward.key + ".label"),
                                     [&] { return find_label(reward, source.config.labels); });
  return {std::move(source), label};
}

std::vector<Tokens> open_prompts(const Job& job, const ModelSource& policy, int64_t positions,
                                 bool for_planning, RandomKey key) {
  const int64_t room = positions - job.rollout.max_new_tokens;
  const std::string sum = concat("the models have ", positions, " positions for a prompt and ",
                                 job.rollout.max_new_tokens, " new tokens");
  if (room < 1) job.record.refuse("rollout.max_new_tokens", "too many: " + sum);
  if (job.data.max_prompt_tokens > room) {
    job.record.refuse("data.max_prompt_tokens", "too many: " + sum);
  }
  if (job.data.random_prompt_tokens > room) {
    job.record.refuse("data.random_prompt_tokens", "too many: " + sum);
  }
  if (const auto tokens = job.data.random_prompt_tokens) {
    return random_prompts(job.rollout.prompts_per_step, *tokens, policy.tokenizer.size(), key);
  }
  if (for_planning && job.data.max_prompt_tokens && !fs::exists(job.data.train)) {
    log::warning("there is no ", job.data.train.string(),
                 ", so the plan takes data.max_prompt_tokens");
    return {Tokens(1), Tokens(*job.data.max_prompt_tokens)};
  }
  if (!fs::exists(job.data.train)) {
    job.record.refuse("data.train", "there is no file " + job.data.train.string());
  }
  TextEncoder encoder(policy.tokenizer, policy.folder);
  return read_prompts(
      job.data.train,
      {job.data.prompt_key, job.data.max_prompt_tokens.value_or(room), job.data.overlong}, encoder);
}

}  // namespace

JobInputs JobInputs::open(const Job& job, bool for_planning) {
  const RandomKey seed{static_cast<uint64_t>(job.seed)};
  const ModelSource policy = with_context(job.record.locate(job.policy.path_key), [&] {
    ModelSource source = open_source(job.policy, for_planning, seed.at("policy"));
    check_language_model(source);
    return source;
  });
  std::optional<ModelSource> reference;
  std::optional<ModelSource> critic;
  if (job.has_reference()) {
    reference = open_follower(job, job.reference, for_planning, seed.at("reference"), policy,
                              check_language_model);
  }
  if (job.algorithm.has_critic()) {
    critic = open_follower(job, job.critic, for_planning, seed.at("critic"), policy, check_critic);
  }
  const int64_t positions =
      std::min({policy.config.max_positions, reference.value_or(policy).config.max_positions,
                critic.value_or(policy).config.max_positions});
  PromptStream prompts(open_prompts(job, policy, positions, for_planning, seed.at("prompts")),
                       job.data.shuffle ? std::optional(seed.at("order")) : std::nullopt);
  std::vector<std::optional<RewardSource>> rewards(job.rewards.size());
  for (size_t i = 0; i < rewards.size(); ++i) {
    const RewardJob& reward = job.rewards[i];
    if (!reward.target_length) {
      rewards[i] = open_reward(job, reward, for_planning, seed.at(reward.key));
    }
  }
  return {policy, reference, critic, std::move(rewards), std::move(prompts)};
}

}  // namespace ebb
