#include "algorithms/group_filter.h"

#include "algorithms/rollout_statistics.h"
#include "core/log.h"

namespace ebb::detail {
namespace {

struct Rounds {
  TrajectoryBatch varied;
  TrajectoryBatch equal;
  int64_t count = 0;
  bool goes_on = false;
};

void fill_from(const TrajectoryBatch& from, int64_t wanted, TrajectoryBatch& batch) {
  for (const Range group : from.groups) {
    if (std::ssize(batch.groups) < wanted) batch.copy_group(from, group);
  }
}

}  // namespace

Stage group_filter_stage(int64_t wanted, int64_t max_rounds, int64_t step) {
  const auto rounds = std::make_shared<Rounds>();
  const auto filter = [=](TrajectoryBatch& batch, Metrics& metrics) {
    for (const Range group : batch.groups) {
      (has_equal_scores(batch, group) ? rounds->equal : rounds->varied).copy_group(batch, group);
    }
    const bool enough = std::ssize(rounds->varied.groups) >= wanted;
    rounds->goes_on = ++rounds->count < max_rounds && !enough;
    if (rounds->goes_on) return;

    metrics.set("rollout/rounds", rounds->count);
    metrics.set("rollout/equal_groups", static_cast<double>(rounds->equal.groups.size()) /
                                            static_cast<double>(rounds->count * wanted));
    if (!enough) {
      log::warning("step ", step, ": ", rounds->count, " rounds gave only ",
                   rounds->varied.groups.size(),
                   " groups with unequal scores, so equal ones fill the step");
    }
    batch = {};
    fill_from(rounds->varied, wanted, batch);
    fill_from(rounds->equal, wanted, batch);
  };
  return {std::nullopt, filter, [rounds] { return rounds->goes_on; }};
}

}  // namespace ebb::detail
