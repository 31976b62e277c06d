#include "rewards/reward_scorer.h"

#include <ATen/Parallel.h>

#include <future>

#include "core/log.h"
#include "core/not_finite.h"

namespace ebb {
namespace {

RewardQuery query_for(const Reward& reward, const TrajectoryBatch& batch, int64_t sample,
                      const Tokenizer& tokenizer, detail::ResponseDecoder& decoder) {
  const Prompt& record = *batch.records.at(sample);
  RewardQuery query{.label = record.label,
                    .columns = record.columns,
                    .response_ids = {batch.response(sample).begin(), batch.response(sample).end()},
                    .finish_reason = batch.finish_reasons.at(sample),
                    .prompt_tokens = std::ssize(batch.prompt(sample))};
  query.response = decoder.decode(query.response_ids, record.label);
  if (!reward.reads_prompts()) return query;
  query.content = record.content;
  query.prompt = tokenizer.decode(batch.prompt(sample), /*skip_special_tokens=*/false);
  query.whole = tokenizer.decode(batch.sequence(sample), /*skip_special_tokens=*/false);
  return query;
}

/// The GPU waits for the rewards, so many tokens are decoded on several threads.
std::vector<RewardQuery> queries_for(const Reward& reward, const TrajectoryBatch& batch,
                                     const RunProgress& progress, const Tokenizer& tokenizer,
                                     detail::ResponseDecoder& decoder) {
  constexpr int64_t kThreadTokens = 8192;
  const int64_t threads = std::clamp<int64_t>(batch.response_tokens() / kThreadTokens, 1,
                                              decoder.may_warn() ? 1 : at::get_num_threads());
  std::vector<RewardQuery> queries(batch.size());
  const auto fill = [&](int64_t part) {
    const Range samples = Range{0, batch.size()}.part(part, threads);
    for (int64_t i = samples.begin; i < samples.end; ++i) {
      queries[i] = query_for(reward, batch, i, tokenizer, decoder);
    }
  };
  std::vector<std::future<void>> others;
  for (int64_t part = 1; part < threads; ++part) {
    others.push_back(std::async(std::launch::async, fill, part));
  }
  fill(0);
  for (std::future<void>& other : others) other.get();
  for (int64_t group = 0; group < std::ssize(batch.groups); ++group) {
    for (int64_t i = batch.groups[group].begin; i < batch.groups[group].end; ++i) {
      queries[i].group = group;
      queries[i].progress = progress;
    }
  }
  return queries;
}

/// Notes the failure of `work`, which is an InputError or a `Failure`, for the next `stop.check()`.
template <typename Failure, typename Work>
void note_failure(detail::JobStop& stop, const Work& work) {
  try {
    work();
  } catch (const InputError& error) {
    stop.fail(detail::Stopped::Cause::kBadRewardInput, error);
  } catch (const Failure& error) {
    stop.fail(detail::Stopped::Cause::kFailedReward, error);
  }
}

/// Reports the samples that got the reward's `on_error`. A step may score several rounds.
void report_failures(const RewardJob& settings, int64_t failed, const std::string& example,
                     const std::string& name, Metrics& metrics) {
  const std::string metric = name + "/failed_samples";
  metrics.set(metric, metrics.values().value(metric, int64_t{0}) + failed);
  if (failed == 0) return;
  log::warning(settings.key, ".on_error: ", failed, failed == 1 ? " sample gets " : " samples get ",
               *settings.on_error, ". The first failure: ", example);
}

/// A registered reward is a user's code, which may rely on the trainer's thread and its device.
bool is_registered(const TextRewardOptions& options) {
  const auto* rule = std::get_if<RuleOptions>(&options);
  return rule != nullptr && rule->create;
}

}  // namespace

RewardScorer::~RewardScorer() {
  for (const Started& reward : rewards_) {
    if (reward.pending.valid()) reward.text->cancel();
  }
}

void RewardScorer::start(const std::vector<std::optional<RewardSource>>& sources,
                         const ScoredPolicy& policy, const JobRecord& record, const Group& world,
                         std::shared_ptr<detail::JobStop> stop) {
  tokenizer_ = policy.source.tokenizer;
  world_ = world;
  stop_ = std::move(stop);
  for (size_t i = 0; i < sources.size(); ++i) {
    const RewardJob& settings = settings_[i];
    if (!settings.text) {
      rewards_[i].model = std::make_unique<ClassifierReward>(
          settings, *sources[i], roles_.at(settings.key), policy, record);
    } else if (world.rank() == 0) {
      rewards_[i].text = make_text_reward(*settings.text, record.locate(settings.key));
      rewards_[i].decoder = std::make_unique<detail::ResponseDecoder>(
          *settings.text, settings.special_tokens, *tokenizer_, policy.source.config.stop_tokens,
          settings.key);
    }
  }
}

Stage RewardScorer::background_stage() {
  return {std::nullopt, [this, progress = progress_](TrajectoryBatch& batch, Metrics&) {
            std::vector<std::packaged_task<RewardScores()>> tasks;
            for (size_t i = 0; i < rewards_.size(); ++i) {
              if (!rewards_[i].text || is_registered(*settings_[i].text)) continue;
              rewards_[i].pending = tasks.emplace_back(prepare(i, batch, progress)).get_future();
            }
            if (tasks.empty()) return;
            // The rewards take turns, because two programs may use the same files.
            background_ = std::async(std::launch::async, [tasks = std::move(tasks)]() mutable {
              for (auto& task : tasks) task();
            });
          }};
}

Stages RewardScorer::stages(const std::string& prefix) {
  Stages stages;
  for (size_t i = 0; i < settings_.size(); ++i) {
    const RewardJob& settings = settings_[i];
    const Phase phase = settings.text ? Phase{.name = "reward", .brief = true}
                                      : roles_.at(settings.key).inference_phase("reward");
    stages += {phase, [this, i, progress = progress_, name = prefix + settings.name](
                          TrajectoryBatch& batch, Metrics& metrics) {
                 const Tensor scores = rewards_[i].model
                                           ? score_model(i, batch, name, metrics)
                                           : score_text(i, batch, progress, name, metrics);
                 metrics.average(name, scores.mean(at::kDouble).item<double>());
                 const std::vector<float> values = to_vector<float>(scores);
                 batch.rewards.resize(batch.size(), std::vector<float>(settings_.size()));
                 for (size_t each = 0; each < values.size(); ++each) {
                   batch.rewards[each][i] = values[each];
                 }
               }};
  }
  stages += {std::nullopt, [this, prefix](TrajectoryBatch& batch, Metrics& metrics) {
               sum_rewards(batch, prefix, metrics);
             }};
  return stages;
}

void RewardScorer::sum_rewards(TrajectoryBatch& batch, const std::string& prefix,
                               Metrics& metrics) const {
  const Tensor total = at::zeros({batch.size()}, at::kFloat);
  for (size_t i = 0; i < settings_.size(); ++i) {
    std::vector<float> values(batch.size());
    for (size_t each = 0; each < values.size(); ++each) values[each] = batch.rewards[each][i];
    total.add_(at::tensor(values), settings_[i].weight);
  }
  if (!total.isfinite().all().item<bool>()) {  // Every rank has the same sum.
    note_failure<Error>(*stop_,
                        [] { throw Error("the rewards' weighted sum is not a finite number"); });
    stop_->check();
  }
  batch.scores = to_vector<float>(total);
  metrics.average(prefix + "mean", total.mean(at::kDouble).item<double>());
  metrics.average(prefix + "std", total.std(/*unbiased=*/false).item<double>());
}

Tensor RewardScorer::score_model(size_t index, const TrajectoryBatch& batch,
                                 const std::string& name, Metrics& metrics) const {
  const RewardJob& settings = settings_[index];
  Tensor scores;
  note_failure<detail::NotFinite>(*stop_, [&] { scores = rewards_[index].model->score(batch); });
  if (!scores.defined()) stop_->check();  // These failures come on every rank alike.
  if (!settings.on_error) return scores;
  const Tensor failed = scores.isfinite().logical_not();
  report_failures(settings, failed.sum().item<int64_t>(), "the score is not a finite number", name,
                  metrics);
  return scores.masked_fill(failed, *settings.on_error);
}

std::function<RewardScores()> RewardScorer::prepare(size_t index, const TrajectoryBatch& batch,
                                                    const RunProgress& progress) const {
  Reward& reward = *rewards_[index].text;
  return [&reward, tolerates_failures = settings_[index].on_error.has_value(),
          queries = queries_for(reward, batch, progress, *tokenizer_, *rewards_[index].decoder)] {
    return tolerates_failures ? reward.score_what_it_can(queries) : reward.score(queries);
  };
}

Tensor RewardScorer::score_text(size_t index, const TrajectoryBatch& batch,
                                const RunProgress& progress, const std::string& name,
                                Metrics& metrics) {
  const RewardJob& settings = settings_[index];
  RewardScores scores{std::vector<double>(batch.size())};
  if (rewards_[index].text) {
    std::future<RewardScores> result = std::move(rewards_[index].pending);
    if (!result.valid())
      result = std::async(std::launch::deferred, prepare(index, batch, progress));
    note_failure<Error>(*stop_, [&] { scores = result.get(); });
    for (const auto& [extra, mean] : scores.extras) metrics.average(name + "/" + extra, mean);
    if (settings.on_error) {
      for (const auto& [sample, failure] : scores.failures)
        scores.rewards[sample] = *settings.on_error;
      report_failures(settings, std::ssize(scores.failures),
                      scores.failures.empty() ? "" : scores.failures.begin()->second, name,
                      metrics);
    }
  }
  stop_->check();
  return world_.sum(at::tensor(scores.rewards).to(at::kFloat));
}

}  // namespace ebb
