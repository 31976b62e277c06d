#include "trainer/inputs/job_inputs.h"

#include "core/log.h"
#include "core/text.h"
#include "data/text_encoder.h"
#include "model/files/adapter.h"
#include "model/files/config_file.h"
#include "model/files/stored_head.h"
#include "model/files/weights.h"
#include "model/hub/located_model.h"
#include "model/language_model.h"
#include "model/long_rope.h"
#include "model/naming.h"
#include "model/scalar_model.h"
#include "trainer/inputs/job_numerics.h"
#include "trainer/inputs/stop_tokens.h"

namespace ebb {
namespace {

/// A plan needs no weights, but it heeds what they say of the head if they can be read.
void fit_to_weights(ModelConfig& config, const fs::path& folder, bool for_planning) {
  try {
    detail::fit_config_to_weights(config, folder);
  } catch (const InputError& error) {
    if (!for_planning) throw;
    log::debug("the plan goes by config.json alone: ", error.what());
  }
}

/// A folder without tokenizer files takes `fallback`, if there is one.
ModelSource open_source(const ModelJob& model, bool for_planning, RandomKey key,
                        const Tokenizer* fallback = nullptr) {
  const bool random = for_planning || model.init == ModelJob::Init::kRandom;
  const fs::path folder = locate_model(
      model.path, random ? ModelFiles::kDescription : ModelFiles::kAll, model.revision);
  ModelConfig config = read_model_config(folder);
  if (model.init == ModelJob::Init::kPretrained) fit_to_weights(config, folder, for_planning);
  const detail::LocatedModel files{folder, model.adapter};
  const bool absent = !Tokenizer::exists_in(files.tokenizer_folder());
  const bool generated =
      model.generated_tokenizer || (absent && for_planning && fallback == nullptr);
  if (generated && !model.generated_tokenizer) {
    log::warning(model.path, " has no tokenizer, so the plan takes a made-up one");
  }
  const Tokenizer tokenizer =
      generated ? Tokenizer::generated(config.vocab_size)
      : absent && fallback != nullptr
          ? *fallback
          : Tokenizer::load(files.tokenizer_folder(), model.tokenizer_pipeline);
  require_input(tokenizer.size() <= config.vocab_size, folder.string(), ": the tokenizer has ",
                tokenizer.size(), " tokens, but vocab_size is only ", config.vocab_size);
  ModelSource source{folder, std::move(config), tokenizer, random, key, {}, model.adapter};
  if (files.template_folder() != folder)
    source.chat_template = TemplateFiles::read(files.template_folder()).chat;
  return source;
}

template <typename Head>
void check_files(const ModelSource& source) {
  if (source.random) return;
  detail::check_adapted_weights(Head(source.config, at::kFloat), source.folder, source.adapter);
}

void check_language_model(const ModelSource& source) {
  require_input(!source.config.is_classifier, "expected a language model, but ",
                source.folder.string(), " is a classifier");
  check_files<LanguageModel>(source);
}

void check_scalar_model(const ModelSource& source) {
  require_input(source.config.is_decoder() && source.config.labels.size() <= 1,
                "expected a language model, or a decoder with one output");
  check_files<ScalarModel>(source);
}

void check_model(const ModelSource& source, HeadKind head) {
  head == HeadKind::kScalar ? check_scalar_model(source) : check_language_model(source);
}

/// A role that reads the policy's tokens, and starts from the policy unless it has a path.
ModelSource open_follower(const Job& job, const ModelJob& model, bool for_planning, RandomKey key,
                          const ModelSource& policy, HeadKind head) {
  if (model.path.empty()) return policy;
  return with_context(job.record.locate(model.path_key), [&] {
    ModelJob follower = model;
    if (model.tokenizer_pipeline == TokenizerPipeline::kAuto) {
      follower.tokenizer_pipeline = job.policy.tokenizer_pipeline;
    }
    ModelSource source = open_source(follower, for_planning, key, &policy.tokenizer);
    check_model(source, head);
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

/// OpenRLHF's reward models state the mean and the standard deviation of their scores.
void read_normalization(const RewardJob& reward, RewardSource& source) {
  const ConfigFields config = detail::read_config_fields(source.folder);
  const bool stated = config.has("mean") && config.has("std");
  require_input(stated || reward.normalize != true, "the config.json of ", reward.path,
                " states no mean and std");
  if (!stated) return;
  if (reward.normalize.value_or(config.get("normalize_reward", false))) {
    source.mean = *config.find<double>("mean");
    source.standard_deviation = config.positive<double>("std");
  } else if (!reward.normalize) {
    log::warning(reward.key, ": the mean and std in the config.json of ", reward.path,
                 " are not applied, as normalize_reward is not true there. Set ", reward.key,
                 ".normalize to true or false");
  }
}

RewardSource open_reward(const Job& job, const RewardJob& reward, bool for_planning,
                         RandomKey key) {
  ModelSource source = with_context(job.record.locate(reward.path_key), [&] {
    ModelSource opened = open_source(reward, for_planning, key);
    if (!opened.adapter.empty()) detail::fit_config_to_adapter(opened.config, opened.adapter);
    require_input(opened.random || opened.config.is_classifier,
                  "expected a sequence classifier, but ", reward.path, " is a language model");
    check_files<ScalarModel>(opened);
    return opened;
  });
  const int64_t label = with_context(job.record.locate(reward.key + ".label"),
                                     [&] { return find_label(reward, source.config.labels); });
  RewardSource opened{std::move(source), label};
  with_context(job.record.locate(reward.key + ".normalize"),
               [&] { read_normalization(reward, opened); });
  return opened;
}

ModelSource open_policy(const Job& job, const ModelJob& model, const std::string& origin,
                        bool for_planning, RandomKey key) {
  return with_context(origin, [&] {
    ModelSource source = open_source(model, for_planning, key);
    check_model(source, role_specs(job).front().head);
    return source;
  });
}

void prepare_training(const Job& job, const RoleSpec& role, ModelSource& source) {
  const TrainedModelJob& model = job.trained_model(role.name);
  const std::string key = "models." + role.name;
  ModelConfig& config = source.config;
  if (model.balance_coef > 0 && !config.experts) {
    job.record.refuse(key + ".balance_coef", "the model has no experts");
  }
  const LoraJob& lora = model.lora;
  if (lora.rank == 0) return;
  config.lora = {lora.rank, lora.alpha.value_or(static_cast<double>(lora.rank)),
                 with_context(job.record.locate(key + ".lora.targets"),
                              [&] { return lora_targets(config, lora.targets); })};
  if (source.adapter.empty()) return;

  const LoraConfig own = with_context(
      job.record.locate(key), [&] { return detail::lora_of_adapter(config, source.adapter); });
  if (own.rank != lora.rank || own.alpha != lora.alpha.value_or(own.alpha) ||
      (!lora.targets.empty() && !std::ranges::is_permutation(own.targets, config.lora->targets))) {
    job.record.refuse(
        key + ".lora",
        concat("the model continues the adapter in ", source.adapter.string(), ", which has rank ",
               own.rank, ", alpha ", own.alpha, " and the targets ", join(own.targets),
               ". For new adapters, set ", key, ".path to a merged model or to the base"));
  }
  config.lora = own;
  with_context(job.record.locate(key), [&] { check_model(source, role.head); });
}

void add_stop_tokens(const Job& job, const JobData& data, TextEncoder& encoder,
                     ModelConfig& config) {
  for (const TokenId token : detail::taught_stop_tokens(job, data, encoder)) {
    if (std::ranges::count(config.stop_tokens, token) > 0) continue;
    config.stop_tokens.push_back(token);
    log::info("responses end with ", encoder.tokenizer().decode({&token, 1}, false),
              ", so it is added to the policy's stop tokens");
  }
}

void check_stop_token_ids(const Job& job, const Tokenizer& tokenizer) {
  for (const TokenId token : job.rollout.stop_token_ids) {
    if (token < tokenizer.size()) continue;
    job.record.refuse("rollout.stop_token_ids",
                      concat(token, " is no token: the highest id is ", tokenizer.size() - 1));
  }
}

/// Every model of a job chooses by the same lengths, so that a policy and its reference agree.
void fit_rotary_to_lengths(const Job& job, JobInputs& inputs) {
  const int64_t longest =
      job.algorithm.is_rl() ? inputs.data.longest_sequence(job.rollout) : inputs.data.longest;
  for (const auto& [key, source] : inputs.sources(job)) {
    detail::choose_long_rope_factors(source->config, inputs.data.shortest, longest, key);
  }
}

}  // namespace

std::unique_ptr<TrainingAlgorithm> make_algorithm(const Job& job) {
  return make_algorithm(job.algorithm, !job.reference.path.empty());
}

std::vector<RoleSpec> role_specs(const Job& job) {
  std::vector<RoleSpec> specs = make_algorithm(job)->roles();
  if (!job.evaluates) return specs;
  std::erase_if(specs, [](const RoleSpec& spec) { return spec.training_only; });
  for (RoleSpec& spec : specs) spec.trained = false;
  return specs;
}

std::vector<JobRole> JobInputs::roles(const Job& job) const {
  std::vector<JobRole> all;
  for (const RoleSpec& spec : role_specs(job)) {
    const ModelSource* source = spec.name == kPolicyRole      ? &policy
                                : spec.name == kCriticRole    ? &critic.value()
                                : spec.name != kReferenceRole ? &others.at(spec.name)
                                : reference                   ? &*reference
                                                              : nullptr;
    all.push_back({spec, &job.model(spec.name), source});
  }
  for (size_t i = 0; i < rewards.size(); ++i) {
    if (!rewards[i]) continue;
    all.push_back({{job.rewards[i].key, HeadKind::kScalar}, &job.rewards[i], &*rewards[i]});
  }
  return all;
}

std::map<std::string, ModelSource*> JobInputs::sources(const Job& job) {
  std::map<std::string, ModelSource*> all = {{"models.policy", &policy}};
  if (reference) all["models.reference"] = &*reference;
  if (critic) all["models.critic"] = &*critic;
  for (auto& [name, source] : others) all["models." + name] = &source;
  for (size_t i = 0; i < rewards.size(); ++i) {
    if (rewards[i]) all[job.rewards[i].key] = &*rewards[i];
  }
  return all;
}

JobInputs JobInputs::open(const Job& job, bool for_planning, ExampleStorage storage) {
  const RandomKey seed{static_cast<uint64_t>(job.seed)};
  const auto open_start = [&] {
    return open_policy(job, job.policy, job.record.locate(job.policy.path_key), for_planning,
                       seed.at("policy"));
  };
  const bool replaced = !job.evaluated_model.empty();
  const ModelJob evaluated{.path = job.evaluated_model,
                           .revision = job.evaluated_revision,
                           .tokenizer_pipeline = job.policy.tokenizer_pipeline,
                           .adapter = job.evaluated_adapter};
  JobInputs inputs{
      .policy = replaced ? open_policy(job, evaluated, "--model", for_planning, seed.at("policy"))
                         : open_start()};
  int64_t positions = inputs.policy.config.max_positions;
  std::vector<ModelSource*> trained;
  for (const RoleSpec& role : role_specs(job)) {
    const std::string& name = role.name;
    if (name == kPolicyRole || (name == kReferenceRole && job.reference_is_policy())) continue;
    ModelSource opened = open_follower(job, job.model(name), for_planning, seed.at(name),
                                       replaced ? open_start() : inputs.policy, role.head);
    ModelSource& source = name == kReferenceRole ? inputs.reference.emplace(std::move(opened))
                          : name == kCriticRole
                              ? inputs.critic.emplace(std::move(opened))
                              : inputs.others.emplace(name, std::move(opened)).first->second;
    positions = std::min(positions, source.config.max_positions);
    if (!role.trained) continue;
    prepare_training(job, role, source);
    trained.push_back(&source);
  }
  if (!job.evaluates) prepare_training(job, role_specs(job).front(), inputs.policy);

  TextEncoder encoder(inputs.policy.tokenizer, inputs.policy.folder);
  if (inputs.policy.chat_template) encoder.use_chat_template(*inputs.policy.chat_template);
  if (const fs::path& file = job.data.chat_template; !file.empty()) {
    with_context(job.record.locate("data.chat_template"), [&] {
      encoder.use_chat_template(inputs.policy.chat_template.emplace(read_chat_template(file)));
    });
    for (ModelSource* source : trained) source->chat_template = inputs.policy.chat_template;
  }
  inputs.data = JobData::read(job, encoder, positions, for_planning, storage);
  if (!for_planning && role_specs(job).front().head == HeadKind::kLanguage)
    add_stop_tokens(job, inputs.data, encoder, inputs.policy.config);
  check_stop_token_ids(job, inputs.policy.tokenizer);
  for (size_t i = 0; job.algorithm.is_rl() && i < job.rewards.size(); ++i) {
    const RewardJob& reward = job.rewards[i];
    inputs.rewards.emplace_back();
    if (!reward.text)
      inputs.rewards[i] = open_reward(job, reward, for_planning, seed.at(reward.key));
  }
  fit_rotary_to_lengths(job, inputs);
  detail::choose_numerics(job, inputs);
  return inputs;
}

std::vector<ExampleOrder::Source> JobInputs::order_sources(const Job& job) const {
  const auto shuffle = [&](RandomKey key) {
    return job.data.shuffle ? std::optional(key) : std::nullopt;
  };
  const RandomKey key = RandomKey{static_cast<uint64_t>(job.seed)}.at("order");
  if (data.train.sources.empty()) return {{data.train.size(), 1, shuffle(key)}};
  const bool weighted = std::ranges::any_of(
      job.data.sources, [](const DataSourceJob& source) { return source.weight.has_value(); });
  std::vector<ExampleOrder::Source> sources;
  for (const auto& [name, range, examples] : data.train.sources) {
    const double weight = weighted ? job.data.sources[sources.size()].weight.value_or(1)
                                   : static_cast<double>(range.size());
    sources.push_back({range.size(), weight, shuffle(key.at(name))});
  }
  return sources;
}

ExampleOrder JobInputs::order(const Job& job) const { return {order_sources(job), order_start}; }

int64_t JobInputs::steps(const Job& job) const {
  if (!job.train.data_epochs) return job.train.steps;
  const std::vector<ExampleOrder::Source> sources = order_sources(job);
  int64_t examples = 0;
  int64_t taken = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (sources[i].weight == 0) continue;
    examples += sources[i].count;
    taken += order_start.taken.empty() ? 0 : order_start.taken[i];
  }
  const int64_t left = std::llround(*job.train.data_epochs * static_cast<double>(examples)) - taken;
  const int64_t steps = order_step + divide_up(std::max<int64_t>(left, 0), job.examples_per_step());
  if (steps > static_cast<int64_t>(kMostCount))
    job.record.refuse("train.data_epochs", concat(steps, " steps are too many"));
  return std::max<int64_t>(steps, 1);
}

}  // namespace ebb
