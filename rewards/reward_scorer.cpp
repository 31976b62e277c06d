#include "rewards/reward_scorer.h"

#include "core/log.h"
#include "core/not_finite.h"
#include "parallel/json_collectives.h"
#include "rewards/replies.h"

namespace ebb {
namespace {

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

/// Returns the scores that all ranks have made, in the order of the samples.
detail::SampleScores gather_scores(const Group& world, const detail::SampleScores& own) {
  Json rows = Json::array();
  for (const auto& [index, score] : own) {
    Json extras = Json::array();
    for (const auto& [name, value, samples] : score.extras) {
      extras.push_back(Json::array({name, value, samples}));
    }
    rows.push_back(
        Json::array({index, score.reward, score.failure ? Json(*score.failure) : Json(), extras}));
  }
  detail::SampleScores all;
  for (const Json& of_rank : detail::all_gather_json(world, std::move(rows))) {
    for (const Json& row : of_rank) {
      detail::SampleScore& score = all[row[0]] = {row[1]};
      if (!row[2].is_null()) score.failure = row[2];
      for (const Json& extra : row[3]) score.extras.push_back({extra[0], extra[1], extra[2]});
    }
  }
  return all;
}

bool has_failed(const TrajectoryBatch& batch, int64_t sample) {
  return !batch.episodes.empty() && batch.finish_reasons[sample] == FinishReason::kError;
}

/// The entry of each episode's last sample, which is the one that the rewards read.
Tensor by_episode(const TrajectoryBatch& batch, const Tensor& by_sample) {
  std::vector<int64_t> last;
  for (const Range episode : batch.episode_ranges()) last.push_back(episode.end - 1);
  return by_sample.index_select(0, at::tensor(last));
}

double episode_mean(const TrajectoryBatch& batch, const Tensor& by_sample) {
  return by_episode(batch, by_sample).mean(at::kDouble).item<double>();
}

/// Reports the mean over the episodes that a reward applies to, if the batch has any.
void report_mean(const TrajectoryBatch& batch, const RewardJob& reward, const Tensor& scores,
                 const std::string& name, Metrics& metrics) {
  std::vector<int64_t> scored;
  for (const Range episode : batch.episode_ranges()) {
    if (reward.applies_to(batch.records.at(episode.begin)->source))
      scored.push_back(episode.end - 1);
  }
  if (scored.empty()) return;
  metrics.average(name,
                  scores.index_select(0, at::tensor(scored)).mean(at::kDouble).item<double>());
}

}  // namespace

RewardScorer::~RewardScorer() {
  for (const Started& reward : rewards_) {
    if (round_ && reward.text) reward.text->reward().cancel();
  }
}

void RewardScorer::start(const std::vector<std::optional<RewardSource>>& sources,
                         const ScoredPolicy& policy, const JobRecord& record, const Group& world,
                         std::shared_ptr<detail::JobStop> stop) {
  world_ = world;
  stop_ = std::move(stop);
  for (size_t i = 0; i < sources.size(); ++i) {
    const RewardJob& settings = settings_[i];
    if (!settings.text) {
      rewards_[i].model = std::make_unique<ClassifierReward>(
          settings, *sources[i], roles_.at(settings.key), policy, record);
    } else if (runs_episodes_.value_or(world.rank() == 0)) {
      rewards_[i].text = std::make_unique<detail::SampleScorer>(
          settings, record.locate(settings.key), policy.source.tokenizer,
          policy.source.config.stop_tokens);
    }
  }
}

void RewardScorer::begin_round(const RunProgress& progress,
                               const std::vector<const Prompt*>& records, int64_t groups,
                               int64_t group_size) {
  std::vector<detail::SampleScorer*> scorers;
  for (const Started& reward : rewards_) {
    if (reward.text) scorers.push_back(reward.text.get());
  }
  if (scorers.empty()) return;
  ScoringRound round{groups * group_size};
  for (const Prompt* record : records) {
    for (const auto& column : record->columns.items()) round.column_names.insert(column.key());
  }
  round_.emplace(scorers, progress, std::move(round), group_size);
}

void RewardScorer::add_ended(std::vector<detail::EndedSample> samples) {
  if (round_ && !samples.empty()) round_->add(std::move(samples));
}

std::vector<detail::EndedSample> RewardScorer::own_samples(const TrajectoryBatch& batch) const {
  std::vector<detail::EndedSample> samples;
  int64_t index = 0;
  for (int64_t group = 0; group < std::ssize(batch.groups); ++group) {
    for (const Range episode : batch.episode_ranges(batch.groups[group])) {
      const int64_t last = episode.end - 1;
      const int64_t rank = batch.episodes.empty() ? 0 : batch.episodes[last]->rank;
      if (rank == world_.rank() && !has_failed(batch, last)) {
        samples.push_back(detail::EndedSample::of(batch, index, group, last));
      }
      ++index;
    }
  }
  return samples;
}

void RewardScorer::complete_round(const TrajectoryBatch& batch, const RunProgress& progress) {
  const bool scores_text =
      std::ranges::any_of(rewards_, [](const Started& each) { return each.text != nullptr; });
  if (!scores_text || (round_ && round_->complete(own_samples(batch)))) return;
  // The algorithm has made this batch itself, or has changed it since the rollout.
  begin_round(progress, batch.records, std::ssize(batch.episode_ranges()), 1);
  round_->complete(own_samples(batch));
}

Stage RewardScorer::background_stage() {
  return {std::nullopt, [this, progress = progress_](TrajectoryBatch& batch, Metrics&) {
            complete_round(batch, progress);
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
                 report_mean(batch, settings_[i], scores, name, metrics);
                 const std::vector<float> values = to_vector<float>(scores);
                 batch.rewards.resize(batch.size(), std::vector<float>(settings_.size()));
                 for (const Range episode : batch.episode_ranges()) {
                   for (int64_t each = episode.begin; each < episode.end; ++each) {
                     batch.rewards[each][i] = has_failed(batch, each) ? 0 : values[episode.end - 1];
                   }
                 }
               }};
  }
  stages += {std::nullopt, [this, prefix](TrajectoryBatch& batch, Metrics& metrics) {
               round_.reset();
               sum_rewards(batch, prefix, metrics);
             }};
  return stages;
}

void RewardScorer::sum_rewards(TrajectoryBatch& batch, const std::string& prefix,
                               Metrics& metrics) const {
  const Tensor total = at::zeros({batch.size()}, at::kFloat);
  if (!batch.episodes.empty()) {
    for (int64_t i = 0; i < batch.size(); ++i) {
      total.data_ptr<float>()[i] = static_cast<float>(batch.episodes[i]->reward);
    }
    metrics.average(prefix + "environment", episode_mean(batch, total));
  }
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
  metrics.average(prefix + "mean", episode_mean(batch, total));
  metrics.average(prefix + "std", by_episode(batch, total).std(/*unbiased=*/false).item<double>());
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

Tensor RewardScorer::score_text(size_t index, const TrajectoryBatch& batch,
                                const RunProgress& progress, const std::string& name,
                                Metrics& metrics) {
  const RewardJob& settings = settings_[index];
  detail::SampleScores own;
  if (rewards_[index].text) {
    if (!round_ || !round_->is_complete()) complete_round(batch, progress);
    note_failure<Error>(*stop_, [&] { own = round_->scores(*rewards_[index].text); });
  }
  stop_->check();

  const std::vector<Range> episodes = batch.episode_ranges();
  std::vector<double> values(batch.size());
  rewards::ExtraMeans extras;
  std::vector<std::string> failures;
  for (const auto& [episode, score] : gather_scores(world_, own)) {
    const bool has_fallback = score.failure && settings.on_error;
    values[episodes.at(episode).end - 1] = has_fallback ? *settings.on_error : score.reward;
    if (score.failure) failures.push_back(*score.failure);
    for (const auto& [extra, value, samples] : score.extras) extras.add(extra, value, samples);
  }
  for (const auto& [extra, mean] : extras.means()) metrics.average(name + "/" + extra, mean);
  if (settings.on_error && world_.rank() == 0) {
    report_failures(settings, std::ssize(failures), failures.empty() ? "" : failures.front(), name,
                    metrics);
  }
  return at::tensor(values).to(at::kFloat);
}

}  // namespace ebb
