#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "trainer/track/tracker.h"

namespace ebb::detail {

/// Keeps one tracker up to date with a live run, on a thread of its own. After a failure it
/// connects again, with pauses that grow. Destroying it abandons what is not yet sent.
class Follower {
 public:
  /// `origin` starts the warnings.
  Follower(TrackerKind kind, const TrackedRun& run, std::string origin);

  void notify();

  /// Lets the thread send the rest and end the tracked run. A tracker that is failing gets one more
  /// attempt.
  void end(Trackers::Outcome outcome);

  /// Whether the thread has ended, or does so within `time`.
  bool wait_for(std::chrono::milliseconds time);

  /// Warns, unless the tracker has all of the run.
  void report();

  void abandon() { thread_.request_stop(); }

 private:
  void keep_trying(const std::stop_token& stop);
  void follow(const std::stop_token& stop);
  void note_failure(const std::string& cause);
  std::optional<Trackers::Outcome> outcome();

  const TrackerKind kind_;
  const TrackedRun& run_;
  const std::string origin_;

  // Only the thread uses these.
  bool warned_ = false;
  bool announced_ = false;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool has_news_ = false;
  std::optional<Trackers::Outcome> outcome_;
  std::string failure_;  ///< Of the newest attempt, until another one succeeds.
  bool complete_ = false;
  bool ended_ = false;

  std::jthread thread_;
};

}  // namespace ebb::detail
