#include "trainer/inputs/job_data.h"

#include <set>

#include "core/crc32c.h"
#include "core/log.h"
#include "core/random.h"
#include "data/datasets/length_limit.h"
#include "model/files/fingerprint.h"
#include "model/hub/locate_data.h"
#include "rewards/judge_prompt.h"
#include "rewards/reward.h"
#include "trainer/inputs/example_cache.h"

namespace ebb {
namespace {

/// The most tokens that an example may have.
int64_t token_limit(const Job& job, int64_t positions) {
  const bool rl = job.algorithm.is_rl();
  int64_t room = positions - (rl ? job.rollout.max_new_tokens : 0);
  std::string reason =
      concat("too many: the models have ", positions, " positions",
             rl ? concat(" for a prompt and ", job.rollout.max_new_tokens, " new tokens") : "");
  if (job.rollout.has_episodes) {
    const int64_t tokens = job.rollout.max_episode_tokens.value_or(positions);
    if (tokens > positions) {
      job.record.refuse("rollout.max_episode_tokens",
                        concat("too many: the models have ", positions, " positions"));
    }
    room = tokens - 1;
    reason = concat("too many: an episode has at most ", tokens, " tokens");
  }
  if (room < 1) job.record.refuse("rollout.max_new_tokens", reason);
  if (job.data.max_prompt_tokens > room) job.record.refuse("data.max_prompt_tokens", reason);
  if (job.data.random_prompt_tokens > room) job.record.refuse("data.random_prompt_tokens", reason);
  if (job.data.max_tokens > room) job.record.refuse("data.max_tokens", reason);
  return (rl ? job.data.max_prompt_tokens : job.data.max_tokens).value_or(room);
}

int64_t episode_token_limit(const Job& job, int64_t longest_prompt, int64_t positions) {
  constexpr int64_t kDefaultEpisodeTokens = 8192;
  const int64_t of_one_turn = longest_prompt + job.rollout.max_new_tokens;
  if (!job.rollout.has_episodes) {
    if (job.rollout.max_episode_tokens.value_or(of_one_turn) >= of_one_turn) return 0;
    job.record.refuse("rollout.max_episode_tokens",
                      "it cuts only episodes, and the job has no tools, environment or agent; "
                      "lower rollout.max_new_tokens");
  }
  return job.rollout.max_episode_tokens.value_or(
      std::min(positions, std::max(kDefaultEpisodeTokens, of_one_turn)));
}

std::vector<Prompt> random_prompts(const Job& job, int64_t vocab_size) {
  const RandomKey key = RandomKey{static_cast<uint64_t>(job.seed)}.at("prompts");
  std::vector<Prompt> prompts(job.rollout.prompts_per_step);
  for (size_t prompt = 0; prompt < prompts.size(); ++prompt) {
    for (int64_t i = 0; i < *job.data.random_prompt_tokens; ++i) {
      prompts[prompt].tokens.push_back(
          static_cast<TokenId>(key.at(prompt).at(i).below(vocab_size)));
    }
  }
  return prompts;
}

/// Adds what the job's rewards ask of each prompt to `rule`. Returns their settings that decide
/// which labels are usable.
Json ask_for_labels(const Job& job, int64_t source, DataRule& rule) {
  Json label_settings = Json::array();
  rule.passes_label = rule.keeps_columns = job.rollout.has_episodes;
  for (const RewardJob& reward : job.rewards) {
    if (!reward.text || !reward.applies_to(source)) continue;
    const auto* by_rule = std::get_if<RuleOptions>(&*reward.text);
    rule.needs_label |= by_rule != nullptr && by_rule->needs_label();
    const bool registered = by_rule != nullptr && by_rule->create;
    rule.passes_label |= by_rule == nullptr || registered;
    rule.keeps_columns |= registered || std::holds_alternative<ProgramOptions>(*reward.text);
    if (const auto* server = std::get_if<ServerOptions>(&*reward.text); server && server->judge) {
      const auto prompt = detail::JudgePrompt::parse(server->judge->prompt_template);
      rule.needs_label |= prompt.reads_label();
      rule.keeps_columns |= prompt.reads_columns();
    }
    label_settings.push_back(by_rule != nullptr ? Json(by_rule->kind) : Json());
  }
  rule.drops_bad_labels = job.data.bad_labels == DataJob::BadLabels::kDrop;
  rule.check_label = [&job, source](const Json& label) {
    for (const RewardJob& reward : job.rewards) {
      if (!reward.text || !reward.applies_to(source)) continue;
      with_context(reward.key, [&] { check_label(*reward.text, label); });
    }
  };
  return label_settings;
}

/// The job's settings that decide how text becomes tokens, beside the files in the model's folder.
Json encoder_settings(const Job& job) {
  const fs::path& chat_template = job.data.chat_template;
  const fs::path& adapter =
      job.evaluated_model.empty() ? job.policy.adapter : job.evaluated_adapter;
  return Json::array(
      {adapter.empty() ? Json() : Json(detail::fingerprint_model(adapter, /*with_weights=*/false)),
       job.policy.generated_tokenizer, job.policy.tokenizer_pipeline,
       chat_template.empty() ? "" : read_chat_template(chat_template).text});
}

/// What the loading of a job's data sets shares.
struct Loading {
  const Job& job;
  int64_t limit;
  TextEncoder& encoder;
};

enum class Split { kTrain, kValidation };

const std::vector<fs::path>& files_of(const DataSourceJob& source, Split split) {
  return split == Split::kTrain ? source.train : source.validation;
}

Examples read_source(const Loading& loading, int64_t index, Split split, ExampleStorage storage) {
  const Job& job = loading.job;
  TextEncoder& encoder = loading.encoder;
  const DataSourceJob source = job.data.all_sources()[index];
  if (files_of(source, split).empty()) return {};
  const std::string name = split == Split::kTrain ? "train" : "validation";
  const std::string key = source.key + "." + name;
  DataRule rule{with_context(job.record.locate(key),
                             [&] { return detail::locate_data(files_of(source, split), name); }),
                source.keys, source.format, loading.limit, job.data.overlong};
  // verl's data sets have this column.
  rule.source_column =
      source.name.empty() ? source.source_key.value_or("data_source") : source.source_key;
  Examples examples;
  const auto load = [&]<typename Example>(
                        std::vector<Example>& list,
                        std::vector<Example> (*read)(const DataRule&, TextEncoder&),
                        const Json& settings) {
    if (!job.data.cache || !detail::ExampleCache::is_worthwhile(rule)) {
      list = read(rule, encoder);
      return;
    }
    const detail::ExampleCache cache(rule, encoder, Json::array({settings, encoder_settings(job)}));
    const auto file = cache.load<Example>(
        [&](const DataRule& recording) { return read(recording, encoder); }, list);
    // Samples point to their prompts, so prompts are always copied.
    if (storage == ExampleStorage::kMapped && !std::is_same_v<Example, Prompt>) {
      examples.mapped = file;
      examples.maps_preferences = file != nullptr && std::is_same_v<Example, Preference>;
      return;
    }
    for (int64_t i = 0; file != nullptr && i < file->size(); ++i) {
      list.push_back(file->template at<Example>(i));
    }
  };
  if (job.algorithm.is_rl()) {
    load(examples.prompts, read_prompts, ask_for_labels(job, index, rule));
  } else if (job.algorithm.examples() == ExampleKind::kDemonstrations) {
    load(examples.demonstrations, read_demonstrations, "demonstrations");
  } else if (job.algorithm.examples() == ExampleKind::kFeedback) {
    load(examples.preferences, read_feedback, "feedback");
  } else {
    load(examples.preferences, read_preferences, "preferences");
  }
  return examples;
}

void keep_first(Examples& examples, int64_t count) {
  const auto cut = [&](auto& list) { list.resize(std::min(std::ssize(list), count)); };
  cut(examples.prompts);
  cut(examples.demonstrations);
  cut(examples.preferences);
}

/// A column with only one name, or with very many, gives no metrics by source.
void check_source_names(const Job& job, const DataSourceJob& source, std::vector<Prompt>& prompts) {
  constexpr size_t kMostNames = 64;
  std::set<std::string> names;
  for (const Prompt& prompt : prompts) names.insert(prompt.source_name);
  if (source.source_key && names == std::set<std::string>{""}) {
    job.record.refuse(source.key + ".source_key",
                      "no record has a name in '" + *source.source_key + "'");
  }
  if (names.size() > kMostNames) {
    log::warning("the records name ", names.size(),
                 " sources, so there are no metrics by source. The limit is ", kMostNames);
  } else if (names.size() > 1 || source.source_key) {
    return;
  }
  for (Prompt& prompt : prompts) prompt.source_name.clear();
}

/// `most` limits the examples of each source.
Examples read_examples(const Loading& loading, Split split, ExampleStorage storage,
                       std::optional<int64_t> most = std::nullopt) {
  const std::vector<DataSourceJob> sources = loading.job.data.all_sources();
  Examples mix;
  for (int64_t index = 0; index < std::ssize(sources); ++index) {
    Examples examples = read_source(loading, index, split, storage);
    if (most) keep_first(examples, *most);
    check_source_names(loading.job, sources[index], examples.prompts);
    if (loading.job.data.sources.empty()) return examples;
    mix.add_source(sources[index].name, std::move(examples));
  }
  return mix;
}

bool has_training_files(const Job& job) {
  try {
    for (const DataSourceJob& source : job.data.all_sources())
      detail::locate_data(source.train, "train");
    return true;
  } catch (const InputError& error) {
    log::warning(error.what(), ", so the plan takes the job's limit on tokens");
    return false;
  }
}

/// Calls `visit` with each example, as its own type.
template <typename Visit>
void for_each_example(const Examples& examples, Range range, const Visit& visit) {
  for (int64_t i = range.begin; i < range.end; ++i) {
    if (!examples.prompts.empty()) {
      visit(examples.prompts[i]);
    } else if (examples.holds_preferences()) {
      visit(examples.preference(i));
    } else {
      visit(examples.demonstration(i));
    }
  }
}

void measure(const Examples& examples, JobData& data) {
  for_each_example(examples, {0, examples.size()}, [&](const auto& example) {
    data.longest = std::max(data.longest, datasets::length(example));
    data.shortest = std::min(data.shortest, datasets::length(example));
  });
}

/// KTO also reads each prompt with the response of another example.
int64_t longest_mismatched_pair(const Examples& examples) {
  int64_t prompt = 0;
  int64_t response = 0;
  for (int64_t i = 0; i < examples.size(); ++i) {
    const Preference example = examples.preference(i);
    prompt = std::max(prompt, std::ssize(example.prompt));
    response = std::max({response, std::ssize(example.chosen), std::ssize(example.rejected)});
  }
  return prompt + response;
}

struct Fingerprint {
  void add(const Prompt& prompt) { add_lists(prompt.tokens, prompt.label.dump()); }
  void add(const Demonstration& example) { add_lists(example.tokens, example.trained); }
  void add(const Preference& pair) { add_lists(pair.prompt, pair.chosen, pair.rejected); }

  void add_lists(const auto& list, const auto&... rest) {
    sum = crc32c({reinterpret_cast<const char*>(list.data()), list.size() * sizeof(list[0])}, sum);
    sum = crc32c(";", sum);
    if constexpr (sizeof...(rest) > 0) add_lists(rest...);
  }

  uint32_t sum = 0;
};

}  // namespace

bool JobData::has_text_prompts() const {
  const auto is_text = [](const Prompt& prompt) { return prompt.content.is_string(); };
  return std::ranges::any_of(train.prompts, is_text) ||
         std::ranges::any_of(validation.prompts, is_text);
}

uint32_t JobData::fingerprint(Range examples) const {
  Fingerprint fingerprint;
  for_each_example(train, examples, [&](const auto& example) { fingerprint.add(example); });
  return fingerprint.sum;
}

JobData JobData::read(const Job& job, TextEncoder& encoder, int64_t positions, bool for_planning,
                      ExampleStorage storage) {
  const int64_t limit = token_limit(job, positions);
  const bool bounded = job.data.max_prompt_tokens || job.data.max_tokens;
  if (for_planning && bounded && !has_training_files(job)) {
    return {.longest = limit,
            .shortest = 1,
            .episode_tokens = episode_token_limit(job, limit, positions)};
  }

  JobData data;
  const Loading loading{job, limit, encoder};
  const std::optional<int64_t> most = job.validation.max_examples;
  if (job.data.random_prompt_tokens) {
    data.train.prompts = random_prompts(job, encoder.tokenizer().size());
  } else if (!job.evaluates) {
    data.train = read_examples(loading, Split::kTrain, storage);
  }
  if (job.data.has_validation()) {
    data.validation = read_examples(loading, Split::kValidation, ExampleStorage::kLists, most);
  } else if (job.evaluates) {
    log::warning("the job has no data.validation, so its training data is evaluated");
    data.validation = job.data.random_prompt_tokens
                          ? std::exchange(data.train, {})
                          : read_examples(loading, Split::kTrain, ExampleStorage::kLists, most);
    if (most && job.data.random_prompt_tokens) keep_first(data.validation, *most);
  }
  measure(data.train, data);
  measure(data.validation, data);
  if (job.algorithm.examples() == ExampleKind::kFeedback) {
    data.longest = std::min(limit, std::max(longest_mismatched_pair(data.train),
                                            longest_mismatched_pair(data.validation)));
  }
  data.episode_tokens = episode_token_limit(job, data.longest, positions);
  return data;
}

}  // namespace ebb
