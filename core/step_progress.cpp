#include "core/step_progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <iostream>
#include <thread>
#include <utility>

#include "core/log.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kTerminalInterval{250};
constexpr milliseconds kLogInterval{30'000};
constexpr int64_t kBarWidth = 20;
constexpr const char* kClearLine = "\r\033[K";

struct State {
  std::string line() const {
    std::string text = concat(label, "  ", phase);
    if (total > 0) {
      const int64_t shown = std::min(done, total);
      const int64_t filled = kBarWidth * shown / total;
      text += concat("  [", std::string(filled, '#'), std::string(kBarWidth - filled, ' '), "] ",
                     shown, "/", total, " ", unit);
    }
    return concat(text, "  ",
                  format_duration(std::chrono::duration<double>(Clock::now() - start).count()));
  }

  std::mutex mutex;
  std::string label;
  std::string phase;
  const char* unit = "";
  int64_t done = 0;
  int64_t total = 0;
  Clock::time_point start;
  std::condition_variable_any stopped;
  std::jthread thread;

  // This lock is apart, so that a terminal that blocks does not hold up the step.
  std::mutex terminal;
  bool line_shown = false;
};

/// It is never destroyed, because any thread may log while the process exits.
State& state() {
  static auto* const instance = new State;
  return *instance;
}

/// A line that wraps cannot be rewritten, so it is cut to the terminal's width.
void draw(const std::string& line) {
  winsize size{};
  const size_t width =
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  const std::scoped_lock lock(state().terminal);
  std::cerr << kClearLine + line.substr(0, width - 1) << std::flush;
  state().line_shown = true;
}

void show_until(const std::stop_token& stop) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const bool on_terminal = isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb";
  while (true) {
    std::unique_lock lock(state().mutex);
    state().stopped.wait_for(lock, stop, on_terminal ? kTerminalInterval : kLogInterval,
                             [] { return false; });
    if (stop.stop_requested()) return;
    const std::string line = state().line();
    lock.unlock();
    on_terminal ? draw(line) : log::info("in ", line);
  }
}

}  // namespace

StepProgress::StepProgress(const std::string& label) {
  if (!log::enabled(log::Level::kInfo)) return;
  begin_phase("");
  const std::scoped_lock lock(state().mutex);
  state().label = label;
  state().start = Clock::now();
  if (!state().thread.joinable()) state().thread = std::jthread(show_until);
}

StepProgress::~StepProgress() {
  std::jthread thread;
  {
    const std::scoped_lock lock(state().mutex);
    thread = std::move(state().thread);
  }
  thread = {};
  make_room();
}

void StepProgress::begin_phase(const std::string& name) {
  const std::scoped_lock lock(state().mutex);
  state().phase = name;
  state().total = 0;
}

void StepProgress::expect(int64_t total, const char* unit) {
  const std::scoped_lock lock(state().mutex);
  state().total = total;
  state().unit = unit;
  state().done = 0;
}

void StepProgress::advance(int64_t count) {
  const std::scoped_lock lock(state().mutex);
  state().done += count;
}

std::unique_lock<std::mutex> StepProgress::make_room() {
  std::unique_lock lock(state().terminal);
  if (std::exchange(state().line_shown, false)) std::cerr << kClearLine << std::flush;
  return lock;
}

}  // namespace ebb::detail
