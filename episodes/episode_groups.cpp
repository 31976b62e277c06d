#include "episodes/episode_groups.h"

namespace ebb::detail {
namespace {

void add_episode(const Episode& episode, bool has_episodes, TrajectoryBatch& batch,
                 std::vector<float>& logprobs) {
  const auto summary = std::make_shared<EpisodeSummary>(episode.summary);
  summary->id = episode.id;
  const auto add = [&](TokenSpan prompt, TokenSpan response, const std::vector<bool>& mask) {
    batch.add_to_group(prompt, response);
    batch.records.push_back(episode.record);
    batch.finish_reasons.push_back(episode.finish);
    if (!has_episodes) return;
    batch.episodes.push_back(summary);
    batch.loss_mask.insert(batch.loss_mask.end(), mask.begin(), mask.end());
  };
  for (const Trajectory& trajectory : episode.trajectories) {
    add(trajectory.prompt(), trajectory.response(), trajectory.loss_mask());
    logprobs.insert(logprobs.end(), trajectory.logprobs.end() - std::ssize(trajectory.response()),
                    trajectory.logprobs.end());
  }
  if (!episode.trajectories.empty()) return;
  const TokenSpan prompt = episode.record->tokens;
  add(prompt, prompt.last(1), {false});
  logprobs.push_back(0);
}

}  // namespace

bool EpisodeGroup::has_ended() const {
  return std::ranges::count(episodes, Episode::State::kEnded, &Episode::state) ==
         std::ssize(episodes);
}

TrajectoryBatch batch_of(const std::vector<EpisodeGroup>& groups, bool has_episodes) {
  TrajectoryBatch batch;
  std::vector<float> logprobs;
  for (const EpisodeGroup& group : groups) {
    batch.groups.push_back({batch.size(), batch.size()});
    for (const Episode& episode : group.episodes) {
      int64_t sample = batch.size();
      add_episode(episode, has_episodes, batch, logprobs);
      for (const Trajectory& trajectory : episode.trajectories) {
        if (!trajectory.routing.empty()) batch.routing[sample] = at::tensor(trajectory.routing);
        ++sample;
      }
    }
  }
  batch.rollout_logprobs = at::tensor(logprobs);
  return batch;
}

EndedSample ended_sample(const Episode& episode, int64_t index, int64_t group, bool has_episodes) {
  TrajectoryBatch alone{.groups = {{0, 0}}};
  std::vector<float> logprobs;
  add_episode(episode, has_episodes, alone, logprobs);
  return EndedSample::of(alone, index, group, alone.size() - 1);
}

void report_episodes(const TrajectoryBatch& batch, const std::string& prefix, Metrics& metrics) {
  const auto report = [&](const char* name, auto value) {
    metrics.average(prefix + name, static_cast<double>(value));
  };
  for (const Range samples : batch.episode_ranges()) {
    const EpisodeSummary& episode = *batch.episodes[samples.begin];
    const FinishReason finish = batch.finish_reasons[samples.begin];
    report("turns", episode.turns);
    report("tool_calls", episode.tool_calls);
    report("tool_errors", episode.tool_errors);
    report("observation_tokens",
           batch.offsets[samples.end] - batch.offsets[samples.begin] - batch.loss_tokens(samples));
    report("trajectories", samples.size());
    report("out_of_turns", finish == FinishReason::kMaxTurns);
    report("failed", finish == FinishReason::kError);
  }
}

}  // namespace ebb::detail
