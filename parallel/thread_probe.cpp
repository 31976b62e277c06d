#include "parallel/thread_probe.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

namespace ebb::detail {
namespace {

/// The system calls with which a thread waits for a timer or for another process. Rewards and
/// downloads wait in these, and have timeouts of their own. `restart_syscall` stands for a sleep or
/// a poll that was suspended and continued.
constexpr std::array kExpectedWaits = {
    SYS_nanosleep, SYS_clock_nanosleep, SYS_ppoll,           SYS_pselect6,
    SYS_flock,     SYS_epoll_pwait,     SYS_restart_syscall,
#ifdef SYS_poll  // AArch64 has only the calls above.
    SYS_poll,      SYS_select,          SYS_epoll_wait,
#endif
};

/// Empty if the file cannot be read, as when its thread has just ended.
std::string first_line(const fs::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

}  // namespace

ThreadProbe::ThreadProbe() : thread_("/proc/self/task/" + std::to_string(gettid())) {}

ThreadProbe::State ThreadProbe::state_of(const fs::path& thread) {
  // The file holds "running", or the number of a system call and its arguments.
  const Sample now{first_line(thread / "schedstat"), first_line(thread / "syscall")};
  const Sample before = std::exchange(samples_[thread], now);
  // The kernel may retry a blocked `open`, which uses CPU time and is no progress.
  if (now.call == before.call && now.call.starts_with(std::to_string(SYS_openat) + " ")) {
    return State::kBlocked;
  }
  if (now.run_time != before.run_time || now.run_time.empty()) return State::kActive;
  std::istringstream call(now.call);
  int number = 0;
  if (!(call >> number) || std::ranges::count(kExpectedWaits, number) > 0) return State::kActive;
  if (number != SYS_futex) return State::kBlocked;
  std::string argument;
  for (int i = 0; i < 4; ++i) call >> argument;  // The fourth points to the timeout.
  return argument == "0x0" ? State::kWaitsForThreads : State::kActive;
}

bool ThreadProbe::is_active() {
  const State state = state_of(thread_);
  if (state != State::kWaitsForThreads) return state == State::kActive;
  std::erase_if(samples_, [](const auto& entry) { return !fs::exists(entry.first); });
  // Workers inherit the thread's name. The background threads of LibTorch, NCCL and the watchdog,
  // which wake up whatever the job does, have names of their own.
  const std::string name = first_line(thread_ / "comm");
  bool active = false;
  for (const fs::path& other : fs::directory_iterator(thread_.parent_path())) {
    if (first_line(other / "comm") == name && state_of(other) == State::kActive) active = true;
  }
  return active;
}

}  // namespace ebb::detail
