#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ebb::hub {

/// Reports one download on standard error: a line that is rewritten on a terminal, and an
/// occasional log line elsewhere.
class Progress {
 public:
  Progress(std::string label, int64_t done, int64_t total);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(int64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  int64_t done_at_start_;
  int64_t total_;
  bool on_terminal_;
  bool line_shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_report_ = start_;
};

}  // namespace ebb::hub
