#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ebb::detail {

/// Shows on standard error how much of a number of bytes is done. On a terminal it rewrites one
/// line; elsewhere it logs a line now and then. Short work shows nothing.
class ProgressBar {
 public:
  ProgressBar(std::string label, int64_t done, int64_t total);
  ~ProgressBar() { clear(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void update(int64_t done);

  /// Removes the bar from the terminal until the next update, so that a message can be printed.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  int64_t done_at_start_;
  int64_t total_;
  bool on_terminal_;
  bool line_shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_report_;
};

}  // namespace ebb::detail
