#include "model/hub/progress.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "core/log.h"
#include "core/text.h"

namespace ebb::hub {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTerminalInterval{200};
constexpr milliseconds kLogInterval{10'000};
constexpr const char* kClearLine = "\r\033[K";

}  // namespace

Progress::Progress(std::string label, int64_t done, int64_t total)
    : label_(std::move(label)),
      done_at_start_(done),
      total_(total),
      on_terminal_(isatty(STDERR_FILENO) != 0 && log::enabled(log::Level::kInfo)) {
  log::info("downloading ", label_, " (", format_bytes(total), ")",
            done > 0 ? ", resuming after " + format_bytes(done) : "");
}

Progress::~Progress() {
  if (line_shown_) std::cerr << kClearLine << std::flush;
}

void Progress::update(int64_t done) {
  const Clock::time_point now = Clock::now();
  if (now - last_report_ < (on_terminal_ ? kTerminalInterval : kLogInterval)) return;
  last_report_ = now;

  const double seconds = std::chrono::duration<double>(now - start_).count();
  const auto rate = std::max<int64_t>(1, static_cast<int64_t>((done - done_at_start_) / seconds));
  const std::string state =
      concat(100 * done / std::max<int64_t>(total_, 1), "% of ", format_bytes(total_), ", ",
             format_bytes(rate), "/s, ", format_duration(1.0 * (total_ - done) / rate), " left");
  if (on_terminal_) {
    // Without the label, since a line that wraps cannot be rewritten.
    std::cerr << kClearLine << state << std::flush;
    line_shown_ = true;
  } else {
    log::info(label_, ": ", state);
  }
}

}  // namespace ebb::hub
