#pragma once

#include <map>
#include <string>

#include "core/files.h"

namespace ebb::detail {

/// Tells a thread that is slow from one that is stuck, by reading `/proc`. The thread's own code
/// reports nothing, so rewards, downloads, data loading and saving need no calls to a watchdog.
class ThreadProbe {
 public:
  /// Watches the calling thread.
  ThreadProbe();

  /// Whether the thread has run since the last call, or is in a wait that is expected to end: it
  /// sleeps, polls a program or a server, waits for a file lock, or waits for worker threads of
  /// which one does any of these. A thread that stays blocked in one `open`, `read` or `write`, or
  /// in a deadlock, is not active. Where `/proc` does not tell, the thread counts as active.
  bool is_active();

 private:
  enum class State { kActive, kWaitsForThreads, kBlocked };

  struct Sample {
    std::string run_time;
    std::string call;
  };

  State state_of(const fs::path& thread);

  fs::path thread_;
  std::map<fs::path, Sample> samples_;
};

}  // namespace ebb::detail
