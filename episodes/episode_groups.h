#pragma once

#include "episodes/episode.h"
#include "rewards/sample_scorer.h"
#include "roles/metrics.h"

/// Turns groups of episodes into what the rest of a step reads.
namespace ebb::detail {

/// The samples of one prompt.
struct EpisodeGroup {
  bool has_ended() const;

  int64_t first_step = 0;  ///< The step in which it was started.
  std::vector<Episode> episodes;
};

/// Every episode must have ended. One that has sampled nothing gets a response of one token that is
/// not in the loss. Without `has_episodes`, the batch is like that of any single-turn rollout.
TrajectoryBatch batch_of(const std::vector<EpisodeGroup>& groups, bool has_episodes);

/// An episode as the rewards will find it at place `index` of that batch, in its `group`th group.
EndedSample ended_sample(const Episode& episode, int64_t index, int64_t group, bool has_episodes);

/// Reports the turns, tool calls, errors and waits, under names that start with `prefix`.
void report_episodes(const TrajectoryBatch& batch, const std::string& prefix, Metrics& metrics);

}  // namespace ebb::detail
