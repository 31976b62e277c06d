#pragma once

#include <memory>

#include "core/files.h"

namespace ebb {
class Section;
struct JobRecord;
}  // namespace ebb

/// Experiment trackers, which follow a run's own files. docs/trackers.md describes them.
namespace ebb::detail {

struct TrackerSettings;

/// Reads the section `trackers` of a job's root. The result is null if no tracker is on.
std::shared_ptr<const TrackerSettings> read_trackers(Section& root);

/// Sends a live run to its trackers, each on a thread of its own. A tracker's failure is a warning,
/// and never an exception.
class Trackers {
 public:
  enum class Outcome { kFinished, kStopped, kFailed };

  /// The folder `run` must have begun. With null settings, the object does nothing.
  Trackers(const std::shared_ptr<const TrackerSettings>& settings, const JobRecord& record,
           const fs::path& run);

  /// Without an earlier `finish`, the run has failed. So it has if std::terminate is called.
  ~Trackers();

  Trackers(const Trackers&) = delete;
  Trackers& operator=(const Trackers&) = delete;

  /// Call after a line of metrics.jsonl was added or rewritten. It does not wait.
  void notify();

  /// Waits some seconds at most for the rest to be sent. Only the first call counts.
  void finish(Outcome outcome);

 private:
  class Followers;

  std::unique_ptr<Followers> followers_;
};

}  // namespace ebb::detail
