#include "rewards/sample_scorer.h"

#include <ATen/Parallel.h>

#include <future>

namespace ebb::detail {
namespace {

/// The runs of tokens that the policy has sampled.
std::vector<Tokens> turns_of(const EndedSample& sample) {
  if (sample.sampled.empty()) return {sample.response};
  std::vector<Tokens> turns;
  for (size_t i = 0; i < sample.response.size(); ++i) {
    if (!sample.sampled[i]) continue;
    if (i == 0 || !sample.sampled[i - 1]) turns.emplace_back();
    turns.back().push_back(sample.response[i]);
  }
  return turns;
}

}  // namespace

EndedSample EndedSample::of(const TrajectoryBatch& batch, int64_t index, int64_t group,
                            int64_t sample) {
  const auto copy = [](TokenSpan ids) { return Tokens(ids.begin(), ids.end()); };
  EndedSample ended{index,
                    group,
                    batch.records.at(sample),
                    copy(batch.prompt(sample)),
                    copy(batch.response(sample)),
                    batch.finish_reasons.at(sample)};
  if (batch.episodes.empty()) return ended;
  ended.episode = batch.episodes[sample];
  for (int64_t entry = batch.offsets[sample]; entry < batch.offsets[sample + 1]; ++entry) {
    ended.sampled.push_back(batch.in_loss(entry));
  }
  return ended;
}

bool EndedSample::operator==(const EndedSample& other) const {
  return std::tie(index, group, record, prompt, response, finish) ==
         std::tie(other.index, other.group, other.record, other.prompt, other.response,
                  other.finish);
}

SampleScorer::SampleScorer(const RewardJob& settings, const std::string& name,
                           const Tokenizer& tokenizer, const Tokens& end_tokens)
    : settings_(settings),
      tokenizer_(tokenizer),
      reward_(make_text_reward(*settings.text, name)),
      decoder_(*settings.text, settings.special_tokens, tokenizer, end_tokens, settings.key) {}

bool SampleScorer::needs_trainer_thread() const {
  const auto* rule = std::get_if<RuleOptions>(&*settings_.text);
  return rule != nullptr && rule->create;
}

RewardQuery SampleScorer::query_for(const EndedSample& sample) {
  const Prompt& record = *sample.record;
  RewardQuery query{.label = record.label,
                    .columns = record.columns,
                    .finish_reason = sample.finish,
                    .prompt_tokens = std::ssize(sample.prompt),
                    .group = sample.group,
                    .index = sample.index};
  // The rule `exact` compares a whole text with the label, and an episode's answer is its last
  // turn.
  const auto* rule = std::get_if<RuleOptions>(&*settings_.text);
  const bool reads_last_turn = rule != nullptr && rule->kind == RuleOptions::Kind::kExact;
  for (const Tokens& turn : turns_of(sample)) {
    const bool starts_text = query.response_ids.empty() || reads_last_turn;
    query.response =
        (starts_text ? "" : query.response + "\n") + decoder_.decode(turn, record.label);
    query.response_ids.insert(query.response_ids.end(), turn.begin(), turn.end());
  }
  if (!reward_->reads_prompts()) return query;
  if (sample.episode) {
    query.messages = sample.episode->messages;
    query.prompt_messages = sample.episode->prompt_messages;
  }
  Tokens whole = sample.prompt;
  whole.insert(whole.end(), sample.response.begin(), sample.response.end());
  query.content = record.content;
  query.prompt = tokenizer_.decode(sample.prompt, /*skip_special_tokens=*/false);
  query.whole = tokenizer_.decode(whole, /*skip_special_tokens=*/false);
  return query;
}

/// The GPU may be waiting for the rewards, so many tokens are decoded on several threads.
std::vector<RewardQuery> SampleScorer::queries_for(const std::vector<const EndedSample*>& samples) {
  constexpr int64_t kThreadTokens = 8192;
  int64_t tokens = 0;
  for (const EndedSample* sample : samples) tokens += std::ssize(sample->response);
  const int64_t threads = std::clamp<int64_t>(tokens / kThreadTokens, 1, at::get_num_threads());
  std::vector<RewardQuery> queries(samples.size());
  const auto fill = [&](int64_t part) {
    const Range own = Range{0, std::ssize(samples)}.part(part, threads);
    for (int64_t i = own.begin; i < own.end; ++i) queries[i] = query_for(*samples[i]);
  };
  std::vector<std::future<void>> others;
  for (int64_t part = 1; part < threads; ++part) {
    others.push_back(std::async(std::launch::async, fill, part));
  }
  fill(0);
  for (const EndedSample* sample : samples) {
    for (const Tokens& turn : turns_of(*sample)) decoder_.check(turn, sample->record->label);
  }
  for (std::future<void>& other : others) other.get();
  return queries;
}

SampleScores SampleScorer::score(const std::vector<const EndedSample*>& samples,
                                 const RunProgress& progress,
                                 const std::shared_ptr<const ScoringRound>& round) {
  if (samples.empty()) return {};
  std::vector<RewardQuery> queries = queries_for(samples);
  for (RewardQuery& query : queries) {
    query.progress = progress;
    query.round = round;
  }
  RewardScores given =
      settings_.on_error ? reward_->score_what_it_can(queries) : reward_->score(queries);
  if (given.extras_by_query.empty()) {
    given.extras_by_query.resize(samples.size());
    for (const auto& [name, mean] : given.extras) {
      given.extras_by_query.front().push_back({name, mean, samples.size()});
    }
  }
  SampleScores scores;
  for (size_t i = 0; i < samples.size(); ++i) {
    scores[samples[i]->index] = {given.rewards.at(i), {}, std::move(given.extras_by_query.at(i))};
  }
  for (const auto& [i, failure] : given.failures) scores[samples.at(i)->index].failure = failure;
  return scores;
}

}  // namespace ebb::detail
