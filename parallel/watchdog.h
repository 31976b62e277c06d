#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "parallel/group.h"
#include "parallel/placement.h"

namespace c10d {
class Store;
}

namespace ebb {

/// Ends the process, with a message that names the fault, when the job cannot go on:
/// - a rank has sent no heartbeat for `timeout`, or for a minute if that is less;
/// - a rank has been blocked outside a collective, without progress, for `timeout`;
/// - all ranks have been waiting for each other for `timeout`.
///
/// A rank that is merely slow is no fault, and time during which the job is suspended is not
/// counted. With one rank the watchdog does nothing.
class Watchdog {
 public:
  /// Call it on every rank once the ranks have met, from the thread that runs the job.
  Watchdog(const Placement& placement, std::chrono::seconds timeout);

  /// The same, but it talks through a clone of `store`.
  Watchdog(const Placement& placement, std::chrono::seconds timeout,
           const c10::intrusive_ptr<c10d::Store>& store);

  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  /// From now on the rank counts as waiting while this GPU's default stream does not advance.
  void watch_device(at::Device device);

  /// Waits for all ranks, and stops watching. Afterwards rank 0 may close the store.
  void finish(const Group& world);

  /// For the message of a collective that failed: "rank 3 has stopped answering", or nothing. It
  /// takes a few seconds to tell.
  static std::string lost_ranks();

 private:
  class Watch;
  std::unique_ptr<Watch> watch_;
};

}  // namespace ebb
