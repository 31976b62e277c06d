#include "trainer/track/tracker.h"

#include "core/error.h"
#include "trainer/track/mlflow_tracker.h"
#include "trainer/track/wandb_tracker.h"

namespace ebb::detail {

std::vector<TrackerKind> tracker_kinds(const TrackerSettings& settings) {
  std::vector<TrackerKind> kinds;
  if (settings.mlflow) {
    kinds.push_back({"trackers.mlflow", std::bind_front(connect_to_mlflow, *settings.mlflow)});
  }
  if (settings.wandb) {
    kinds.push_back({"trackers.wandb", std::bind_front(connect_to_wandb, *settings.wandb)});
  }
  return kinds;
}

void catch_up(Tracker& tracker, MetricsReader& reader, const std::stop_token& cancellation) {
  for (auto steps = reader.next(); !steps.empty(); steps = reader.next()) {
    require(!cancellation.stop_requested(), "the run has ended");
    tracker.send(steps);
  }
}

}  // namespace ebb::detail
