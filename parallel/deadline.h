#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace ebb::detail {

/// Every limit on waiting for another rank is counted in ticks that this process has lived through,
/// never read from a clock. Time during which the job was suspended is therefore not counted.
inline constexpr std::chrono::milliseconds kTick(500);

/// The timeout for Gloo, NCCL and the store, which read the clock and cannot tell a slow rank from
/// a failed one. It is the longest round figure whose milliseconds fit their 32-bit integers.
inline constexpr std::chrono::seconds kBackendTimeout = std::chrono::days(20);

/// How long a rank may send no heartbeat: `parallel.timeout_seconds`, within 5 to 60 seconds.
std::chrono::seconds silence_limit(std::chrono::seconds timeout);

/// Returns false, without delay, once a stop is requested.
bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::milliseconds duration);

/// "rank 1 has `fault`", or "ranks 1, 2 have `fault`". Empty if there are no ranks.
std::string blame_ranks(const std::vector<int>& ranks, const std::string& fault);

/// Logs the fault and exits with status 1. It does not throw, because the job's own thread may be
/// blocked in a call that never returns.
[[noreturn]] void end_job(const std::string& fault);

/// Calls `end_job` unless it is restarted or destroyed within its limit.
class Deadline {
 public:
  Deadline(std::chrono::seconds limit, std::string fault);

  void restart(std::chrono::seconds limit);
  void set_fault(std::string fault);

 private:
  void count_down(const std::stop_token& stop);

  std::mutex mutex_;
  std::chrono::milliseconds left_;
  std::string fault_;
  std::jthread thread_;
};

}  // namespace ebb::detail
