#include "rewards/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include "core/child_stderr.h"
#include "core/error.h"

namespace ebb::rewards {
namespace {

constexpr std::chrono::seconds kTimeToEnd(1);

/// PR_SET_PDEATHSIG would need a fork, and would not reach the program's own children.
constexpr const char* kGuardScript = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";

/// With a `group` of 0, the process leads a new one.
pid_t spawn(std::vector<std::string> command, const fs::path& folder, pid_t group, int input,
            int output) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, detail::child_stderr(), STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  if (!folder.empty()) posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());

  // Signals that the trainer blocks or ignores would stay so in the program.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setpgroup(&attributes, group);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t child = 0;
  const int failure = posix_spawnp(&child, words[0], &actions, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  require(failure == 0, "cannot run '", command[0], "'", folder.empty() ? "" : " in ",
          folder.string(), ": ", std::strerror(failure));
  return child;
}

void reap(pid_t child) {
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Error("cannot make a pipe: ", std::strerror(errno));
  read_end_ = ends[0];
  write_end_ = ends[1];
}

Pipe::~Pipe() {
  close(read_end_);
  close_write_end();
}

void Pipe::close_write_end() {
  if (write_end_ >= 0) close(write_end_);
  write_end_ = -1;
}

size_t Pipe::unread_bytes() const {
  int bytes = 0;
  if (ioctl(read_end_, FIONREAD, &bytes) != 0) {
    throw Error("cannot look into a pipe: ", std::strerror(errno));
  }
  return bytes;
}

ChildProcess::ChildProcess(const std::vector<std::string>& command, const fs::path& folder)
    : guard_(spawn({"/bin/sh", "-c", kGuardScript}, {}, 0, lifeline_.read_end(),
                   output_.write_end())) {
  fcntl(input_.write_end(), F_SETFL, O_NONBLOCK);
  try {
    program_ = spawn(command, folder, guard_, input_.read_end(), output_.write_end());
  } catch (...) {
    kill_group();
    throw;
  }
}

ChildProcess::~ChildProcess() {
  kill(-guard_, SIGTERM);
  const auto deadline = std::chrono::steady_clock::now() + kTimeToEnd;
  while (!ending() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (!ending()) kill(program_, SIGKILL);  // It may have left the group.
  kill_group();
  reap(program_);
}

std::optional<std::string> ChildProcess::ending() const {
  // It stays a zombie, so that no other process gets its id before the destructor has run.
  siginfo_t info{};
  if (waitid(P_PID, program_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return "ended";
  if (info.si_pid == 0) return std::nullopt;
  if (info.si_code == CLD_EXITED) return concat("exited with status ", info.si_status);
  return concat("was ended by a signal (", strsignal(info.si_status), ")");
}

void ChildProcess::kill_group() const {
  kill(-guard_, SIGKILL);
  reap(guard_);
}

}  // namespace ebb::rewards
