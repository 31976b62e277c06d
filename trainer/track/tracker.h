#pragma once

#include <functional>
#include <stop_token>
#include <vector>

#include "trainer/track/metrics_reader.h"
#include "trainer/track/settings.h"
#include "trainer/track/tracked_run.h"

namespace ebb::detail {

/// A connection to one run in a tracker. Any call may block, and after an exception the object is
/// of no further use.
class Tracker {
 public:
  virtual ~Tracker() = default;

  /// Where the user finds the run: a link, or a folder.
  virtual std::string location() const = 0;

  /// Leaves out what the tracker already has, from this connection or from an earlier one.
  virtual void send(const std::vector<StepMetrics>& steps) = 0;

  virtual void end(Trackers::Outcome outcome) = 0;
};

struct TrackerKind {
  std::string key;  ///< The tracker's section in the job, such as "trackers.mlflow".

  /// Creates or continues the run. A stop request ends any wait of the connection with an Error.
  std::function<std::unique_ptr<Tracker>(const TrackedRun&, std::stop_token)> connect;
};

/// The trackers that `settings` turn on.
std::vector<TrackerKind> tracker_kinds(const TrackerSettings& settings);

/// Sends all that `reader` has not yet given out.
void catch_up(Tracker& tracker, MetricsReader& reader, const std::stop_token& cancellation);

}  // namespace ebb::detail
