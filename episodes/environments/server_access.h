#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "episodes/environments/source.h"

namespace ebb::detail {

/// Limits and retries the requests to a server that Ebb has not started, and so cannot restart. It
/// is safe across threads.
class ServerAccess {
 public:
  /// The right to one connection, which lasts as long as this pointer.
  using Slot = std::unique_ptr<ServerAccess, void (*)(ServerAccess*)>;

  /// `settings` must outlive the object.
  ServerAccess(const SourceSettings& settings, std::stop_token cancellation);

  /// Waits until fewer than `concurrency` slots are taken. Throws an Error if no request at all has
  /// ended for `start_seconds` and `timeout_seconds` together.
  Slot take_slot();

  /// Lowers `concurrency` to the server's own limit. Returns whether more slots are taken.
  bool limit_slots(int64_t most);

  /// Runs `attempt` until it throws no CallFailure, or has used up its retries.
  ///
  /// A server that cannot be reached has `timeout_seconds` to come back. A broken connection may be
  /// another request's doing, so the requests that it hit are first tried again one at a time.
  Json with_retries(const std::function<Json()>& attempt);

 private:
  using Clock = std::chrono::steady_clock;

  void pause(std::chrono::milliseconds duration) const;
  void note_progress();

  const SourceSettings& settings_;
  std::stop_token cancellation_;
  std::mutex apart_;  ///< A request holds it while it is tried apart from the other suspects.
  std::mutex mutex_;
  std::condition_variable slot_freed_;
  int64_t slots_;
  int64_t taken_ = 0;
  Clock::time_point progress_;
};

}  // namespace ebb::detail
