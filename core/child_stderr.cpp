#include "core/child_stderr.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>

#include "core/error.h"
#include "core/secrets.h"

namespace ebb::detail {
namespace {

constexpr size_t kLongestLine = size_t{1} << 20;

/// A pipe and the thread that empties it. Both last as long as the process.
class Relay {
 public:
  Relay() {
    require(pipe2(ends_.data(), O_CLOEXEC) == 0, "cannot make a pipe for a program's messages");
    std::thread([this] {
      sigset_t signals;
      sigfillset(&signals);
      pthread_sigmask(SIG_BLOCK, &signals, nullptr);
      for (pollfd readable{.fd = ends_[0], .events = POLLIN};;) {
        if (poll(&readable, 1, -1) > 0) pass_on(/*whole_lines_only=*/true);
      }
    }).detach();
  }

  int write_end() const { return ends_[1]; }

  /// A secret may arrive in two reads, so the thread holds back a line until it is complete.
  void pass_on(bool whole_lines_only) {
    const std::scoped_lock lock(mutex_);
    int waiting = 0;
    if (ioctl(ends_[0], FIONREAD, &waiting) == 0 && waiting > 0) {
      std::string bytes(waiting, '\0');
      const ssize_t count = read(ends_[0], bytes.data(), bytes.size());
      if (count > 0) held_.append(bytes, 0, count);
    }
    const size_t ready = whole_lines_only && held_.size() < kLongestLine
                             ? held_.find_last_of("\r\n") + 1
                             : held_.size();
    const std::string text = redact_secrets(std::string_view(held_).substr(0, ready));
    held_.erase(0, ready);
    std::fwrite(text.data(), 1, text.size(), stderr);
  }

 private:
  std::array<int, 2> ends_{};
  std::mutex mutex_;
  std::string held_;
};

std::atomic<Relay*> started_relay = nullptr;

}  // namespace

int child_stderr() {
  if (!has_secrets()) return STDERR_FILENO;
  static Relay* const relay = started_relay = new Relay;
  return relay->write_end();
}

void flush_child_stderr() {
  if (Relay* relay = started_relay) relay->pass_on(/*whole_lines_only=*/false);
}

}  // namespace ebb::detail
