#include "algorithms/rollout_statistics.h"

#include <algorithm>

#include "algorithms/maths.h"
#include "core/log.h"

namespace ebb::detail {
namespace {

/// A warning is given the 1st, 10th, 100th... time that its cause occurs.
bool is_power_of_ten(int64_t count) {
  while (count % 10 == 0) count /= 10;
  return count == 1;
}

std::string recurrence(int64_t steps) {
  return steps > 1 ? concat(" This has happened in ", steps, " steps.") : "";
}

void report_passes(const TrajectoryBatch& batch, Range group, double threshold,
                   const std::string& prefix, Metrics& metrics) {
  if (batch.scores.empty()) return;
  const std::vector<Range> episodes = batch.episode_ranges(group);
  const int64_t count = std::ssize(episodes);
  const int64_t passed = std::ranges::count_if(episodes, [&](Range episode) {
    return batch.scores[episode.begin] >= static_cast<float>(threshold);
  });
  for (int64_t power = 1; power < 2 * count; power *= 2) {
    const int64_t k = std::min(power, count);
    metrics.average(concat(prefix, "pass@", k), pass_at_k(count, passed, k));
  }
}

}  // namespace

double truncated_share(const TrajectoryBatch& batch) {
  const int64_t truncated = std::ranges::count_if(batch.episode_ranges(), [&](Range episode) {
    return episode.begin < std::ssize(batch.finish_reasons) &&
           batch.finish_reasons[episode.begin] == FinishReason::kLength;
  });
  return per_episode(batch, static_cast<double>(truncated));
}

double per_episode(const TrajectoryBatch& batch, double total) {
  return total / static_cast<double>(batch.episode_ranges().size());
}

bool has_equal_scores(const TrajectoryBatch& batch, Range samples) {
  const auto scores = std::span(batch.scores).subspan(samples.begin, samples.size());
  return std::ranges::count(scores, scores.front()) == samples.size();
}

void report_sources(const TrajectoryBatch& batch, const std::string& prefix,
                    std::optional<double> pass_threshold, Metrics& metrics) {
  std::map<std::string, int64_t> counts;
  for (const Range group : batch.groups) {
    if (batch.records.empty() || batch.records[group.begin]->source_name.empty()) continue;
    const std::string own = concat(prefix, "source/", batch.records[group.begin]->source_name, "/");
    ++counts[own];
    for (const Range episode : batch.episode_ranges(group)) {
      if (!batch.scores.empty()) metrics.average(own + "reward", batch.scores[episode.begin]);
      metrics.average(own + "response_tokens", static_cast<double>(batch.loss_tokens(episode)));
      metrics.average(own + "truncated",
                      batch.finish_reasons[episode.begin] == FinishReason::kLength ? 1 : 0);
    }
    if (pass_threshold) report_passes(batch, group, *pass_threshold, own, metrics);
  }
  for (const auto& [own, count] : counts) metrics.set(own + "examples", count);
}

void report_validation(const TrajectoryBatch& batch, const ValidationJob& settings,
                       Metrics& metrics) {
  for (const Range group : batch.groups)
    report_passes(batch, group, settings.pass_threshold, "val/", metrics);
  metrics.set("val/response_tokens", per_episode(batch, static_cast<double>(batch.loss_tokens())));
}

void RolloutHealth::report_truncation(const TrajectoryBatch& batch, const RolloutJob& rollout,
                                      int64_t step, Metrics& metrics) {
  const double truncated = truncated_share(batch);
  metrics.set("rollout/truncated", truncated);
  if (truncated > 0.5 && !rollout.ignore_eos && is_power_of_ten(++truncated_steps_)) {
    log::warning("step ", step, ": ", std::lround(100 * truncated),
                 "% of the responses were cut off at rollout.max_new_tokens, which is ",
                 rollout.max_new_tokens,
                 rollout.has_episodes ? ", or at rollout.max_episode_tokens." : ".",
                 recurrence(truncated_steps_),
                 " Raise it, or end responses with rollout.stop or rollout.stop_token_ids");
  }
}

void RolloutHealth::report_equal_groups(const TrajectoryBatch& batch, int64_t step,
                                        Metrics& metrics) {
  const std::vector<Range> groups = batch.groups.size() < batch.episode_ranges().size()
                                        ? batch.groups
                                        : std::vector<Range>{{0, batch.size()}};
  const int64_t equal =
      std::ranges::count_if(groups, [&](Range group) { return has_equal_scores(batch, group); });
  metrics.set("rollout/equal_groups",
              static_cast<double>(equal) / static_cast<double>(groups.size()));
  const bool all_zero = std::ranges::count(batch.scores, 0.0F) == batch.size();
  const bool all_equal = equal == std::ssize(groups) && batch.size() > 1;
  if ((all_zero || all_equal) && is_power_of_ten(++equal_steps_)) {
    log::warning("step ", step, ": ",
                 all_zero ? "every reward is 0" : "the samples of every group have equal rewards",
                 ", so the rewards favour no response and give the policy nothing to learn.",
                 recurrence(equal_steps_), " Check the responses and labels in samples.jsonl");
  }
}

}  // namespace ebb::detail
