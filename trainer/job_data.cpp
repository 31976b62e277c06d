#include "trainer/job_data.h"

#include "core/crc32c.h"
#include "core/log.h"
#include "core/random.h"
#include "data/records/records.h"
#include "trainer/rewards/text_reward.h"

namespace ebb {
namespace {

/// The most tokens that an example may have.
int64_t token_limit(const Job& job, int64_t positions) {
  const bool rl = job.algorithm.is_rl();
  const int64_t room = positions - (rl ? job.rollout.max_new_tokens : 0);
  const std::string reason =
      concat("too many: the models have ", positions, " positions",
             rl ? concat(" for a prompt and ", job.rollout.max_new_tokens, " new tokens") : "");
  if (room < 1) job.record.refuse("rollout.max_new_tokens", reason);
  if (job.data.max_prompt_tokens > room) job.record.refuse("data.max_prompt_tokens", reason);
  if (job.data.random_prompt_tokens > room) job.record.refuse("data.random_prompt_tokens", reason);
  if (job.data.max_tokens > room) job.record.refuse("data.max_tokens", reason);
  return (rl ? job.data.max_prompt_tokens : job.data.max_tokens).value_or(room);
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

std::vector<Prompt> read_labelled_prompts(const Job& job, DataRule rule, TextEncoder& encoder) {
  for (const RewardJob& reward : job.rewards) {
    if (!reward.text) continue;
    const auto* by_rule = std::get_if<RuleOptions>(&*reward.text);
    rule.needs_label |= by_rule != nullptr && by_rule->needs_label();
    rule.keeps_columns |= std::holds_alternative<ProgramOptions>(*reward.text);
  }
  rule.drops_bad_labels = job.data.bad_labels == DataJob::BadLabels::kDrop;
  rule.check_label = [&job](const Json& label) {
    for (const RewardJob& reward : job.rewards) {
      if (reward.text) with_context(reward.key, [&] { check_label(*reward.text, label); });
    }
  };
  return read_prompts(rule, encoder);
}

Examples read_examples(const Job& job, const std::string& key, const std::vector<fs::path>& files,
                       int64_t limit, TextEncoder& encoder) {
  const DataRule rule{with_context(job.record.locate(key), [&] { return find_data_files(files); }),
                      job.data.keys, job.data.format, limit, job.data.overlong};
  if (job.algorithm.is_rl()) return {.prompts = read_labelled_prompts(job, rule, encoder)};
  if (job.algorithm.name == Algorithm::kSft) {
    return {.demonstrations = read_demonstrations(rule, encoder)};
  }
  return {.preferences = read_preferences(rule, encoder)};
}

bool all_exist(const std::vector<fs::path>& patterns) {
  try {
    find_data_files(patterns);
    return true;
  } catch (const InputError& error) {
    log::warning(error.what(), ", so the plan takes the job's limit on tokens");
    return false;
  }
}

void measure(const Examples& examples, JobData& data) {
  const auto note = [&](size_t tokens) {
    data.longest = std::max(data.longest, static_cast<int64_t>(tokens));
    data.shortest = std::min(data.shortest, static_cast<int64_t>(tokens));
  };
  for (const Prompt& prompt : examples.prompts) note(prompt.tokens.size());
  for (const Demonstration& example : examples.demonstrations) note(example.tokens.size());
  for (const Preference& pair : examples.preferences) {
    note(pair.prompt.size() + std::max(pair.chosen.size(), pair.rejected.size()));
  }
}

}  // namespace

uint32_t JobData::fingerprint() const {
  uint32_t sum = 0;
  const auto add = [&](const auto& list) {
    sum = crc32c({reinterpret_cast<const char*>(list.data()), list.size() * sizeof(list[0])}, sum);
    sum = crc32c(";", sum);
  };
  for (const Prompt& prompt : train.prompts) {
    add(prompt.tokens);
    add(prompt.label.dump());
  }
  for (const Demonstration& example : train.demonstrations) {
    add(example.tokens);
    add(example.trained);
  }
  for (const Preference& pair : train.preferences) {
    for (const Tokens* part : {&pair.prompt, &pair.chosen, &pair.rejected}) add(*part);
  }
  return sum;
}

JobData JobData::read(const Job& job, TextEncoder& encoder, int64_t positions, bool for_planning) {
  const int64_t limit = token_limit(job, positions);
  const bool bounded = job.data.max_prompt_tokens || job.data.max_tokens;
  if (for_planning && bounded && !all_exist(job.data.train))
    return {.longest = limit, .shortest = 1};

  JobData data;
  if (job.data.random_prompt_tokens) {
    data.train.prompts = random_prompts(job, encoder.tokenizer().size());
  } else if (!job.evaluates || job.data.validation.empty()) {
    data.train = read_examples(job, "data.train", job.data.train, limit, encoder);
  }
  if (!job.data.validation.empty()) {
    data.validation = read_examples(job, "data.validation", job.data.validation, limit, encoder);
  } else if (job.evaluates) {
    log::warning("the job has no data.validation, so its training data is evaluated");
    std::swap(data.train, data.validation);
  }
  const auto keep_first = [&](auto& list) {
    list.resize(std::min(std::ssize(list), job.validation.max_examples.value_or(std::ssize(list))));
  };
  keep_first(data.validation.prompts);
  keep_first(data.validation.demonstrations);
  keep_first(data.validation.preferences);
  measure(data.train, data);
  measure(data.validation, data);
  return data;
}

}  // namespace ebb
