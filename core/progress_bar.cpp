#include "core/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "core/log.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTerminalInterval{200};
constexpr milliseconds kFirstLogDelay{2'000};
constexpr milliseconds kLogInterval{10'000};
constexpr int64_t kBarWidth = 20;
constexpr const char* kClearLine = "\r\033[K";

}  // namespace

ProgressBar::ProgressBar(std::string label, int64_t done, int64_t total)
    : label_(std::move(label)),
      done_at_start_(done),
      total_(std::max<int64_t>(total, 1)),
      on_terminal_(isatty(STDERR_FILENO) != 0 && log::enabled(log::Level::kInfo)),
      next_report_(start_ + (on_terminal_ ? kTerminalInterval : kFirstLogDelay)) {}

void ProgressBar::clear() {
  if (std::exchange(line_shown_, false)) std::cerr << kClearLine << std::flush;
}

void ProgressBar::update(int64_t done) {
  const Clock::time_point now = Clock::now();
  if (now < next_report_) return;
  next_report_ = now + (on_terminal_ ? kTerminalInterval : kLogInterval);

  done = std::clamp<int64_t>(done, 0, total_);
  const double seconds = std::chrono::duration<double>(now - start_).count();
  const auto rate = std::max<int64_t>(1, static_cast<int64_t>((done - done_at_start_) / seconds));
  const std::string state =
      concat(100 * done / total_, "% of ", format_bytes(total_), ", ", format_bytes(rate), "/s, ",
             format_duration(1.0 * (total_ - done) / rate), " left");
  if (!on_terminal_) return log::info(label_, ": ", state);
  // The label is left out, because a line that wraps cannot be rewritten.
  const int64_t filled = kBarWidth * done / total_;
  std::cerr << kClearLine << '[' << std::string(filled, '#') << std::string(kBarWidth - filled, ' ')
            << "] " << state << std::flush;
  line_shown_ = true;
}

}  // namespace ebb::detail
