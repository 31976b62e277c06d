#include "algorithms/advantages.h"

#include "algorithms/maths.h"

namespace ebb {
namespace {

/// Each sample's advantage within its group. An episode counts once, with the mean total of its
/// trajectories, and each of them gets its advantage.
Tensor compare_episodes(const TrajectoryBatch& batch, const Tensor& totals,
                        const AlgorithmOptions& options) {
  if (batch.episodes.empty()) {
    return group_advantages(totals, batch.groups, options.group_epsilon, options.advantage);
  }
  std::vector<Range> groups;
  std::vector<int64_t> starts = {0};
  for (const Range group : batch.groups) {
    const int64_t first = std::ssize(starts) - 1;
    for (const Range episode : batch.episode_ranges(group)) starts.push_back(episode.end);
    groups.push_back({first, std::ssize(starts) - 1});
  }
  const Tensor means = response_sums(totals.to(at::kFloat), starts) / at::tensor(starts).diff();
  return spread_over_tokens(
      group_advantages(means, groups, options.group_epsilon, options.advantage), starts);
}

}  // namespace

void estimate_advantages(TrajectoryBatch& batch, const Tensor& rewards,
                         const std::vector<Range>& minibatches, const AlgorithmOptions& options) {
  const std::vector<int64_t> offsets = batch.compact_offsets();
  const Tensor compact_rewards = batch.compact(rewards);
  Tensor advantages;
  if (options.advantage == Advantage::kGae) {
    const Tensor values = batch.compact(batch.values);
    advantages =
        generalized_advantages(compact_rewards, values, offsets, options.gamma, options.lam);
    batch.returns = batch.expand(advantages + values);
  } else if (options.advantage == Advantage::kReturns) {
    advantages = discounted_returns(compact_rewards, offsets, options.gamma);
  } else {
    const Tensor totals = response_sums(compact_rewards, offsets);
    for (size_t i = 0; i < batch.scores.size(); ++i) {
      if (offsets[i] == offsets[i + 1]) totals[static_cast<int64_t>(i)] = batch.scores[i];
    }
    advantages = spread_over_tokens(compare_episodes(batch, totals, options), offsets);
  }
  for (const Range minibatch : minibatches) {
    const Tensor own = advantages.slice(0, offsets[minibatch.begin], offsets[minibatch.end]);
    if (options.whiten_advantages) own.copy_(whiten(own));
  }
  batch.advantages = batch.expand(advantages);
}

}  // namespace ebb
