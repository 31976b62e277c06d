#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace ebb::detail {

/// What a rank reports once a tick.
struct Heartbeat {
  int64_t count = 0;     ///< Rises for as long as the process runs.
  int64_t progress = 0;  ///< Rises whenever the rank has worked, or has finished a collective.
  bool waiting = false;  ///< The rank is waiting in a collective, or for its GPU.
};

/// Decides from all ranks' heartbeats whether the job has a fault. A rank that is slow, but makes
/// progress, is no fault however long the others wait for it.
class HealthMonitor {
 public:
  /// `timeout` is `parallel.timeout_seconds`.
  HealthMonitor(int ranks, std::chrono::seconds timeout) : ranks_(ranks), timeout_(timeout) {}

  /// Takes each rank's latest heartbeat. Each call counts as one tick.
  void observe(const std::vector<Heartbeat>& heartbeats);

  /// Names the ranks that have sent no heartbeat for a few seconds. Empty if there are none.
  std::string lost_ranks() const;

  /// The reason to end the job. Empty if there is none.
  std::string fault() const;

 private:
  struct Rank {
    Heartbeat last;
    std::chrono::milliseconds silent{};  ///< The time since `count` changed.
    std::chrono::milliseconds idle{};    ///< The time since `progress` changed.
  };

  template <typename Test>
  std::vector<int> ranks_where(const Test& test) const;

  std::vector<Rank> ranks_;
  std::chrono::seconds timeout_;
};

}  // namespace ebb::detail
