#include "parallel/launcher.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/stop_signal.h"
#include "parallel/sockets.h"

namespace ebb {
namespace {

sigset_t child_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  return signals;
}

/// Returns a child that has ended. Until one has, it passes a request to stop on to the ranks.
pid_t await_child(const std::map<pid_t, int>& ranks, int& status, bool& forwarded) {
  const sigset_t signals = child_signal();
  while (true) {
    const pid_t child = waitpid(-1, &status, WNOHANG);
    if (child < 0) throw Error("lost the ranks: ", std::strerror(errno));
    if (child > 0) return child;
    if (StopSignal::asked() && !std::exchange(forwarded, true)) {
      // A terminal's Ctrl-C has reached the ranks already, and a second SIGINT would end them.
      const sigval original = {.sival_int = StopSignal::pending()};
      for (const auto& [rank, index] : ranks) sigqueue(rank, SIGTERM, original);
    }
    // A stop signal interrupts the wait. The limit is for one that comes just before it.
    const timespec limit = {.tv_sec = 0, .tv_nsec = 200'000'000};
    sigtimedwait(&signals, nullptr, &limit);
  }
}

[[noreturn]] void become_rank(Placement placement, pid_t launcher,
                              const std::function<int(const Placement&)>& rank_main) {
  // No rank outlives the launcher, however that ends.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher) _exit(1);
  if (placement.rank != 0) close(std::exchange(placement.store_socket, -1));
  const int status = rank_main(placement);
  std::fflush(nullptr);
  _exit(status);
}

}  // namespace

int launch_ranks(int count, const std::function<int(const Placement&)>& rank_main) {
  const Listener store = listen_on_loopback();
  const pid_t launcher = getpid();
  std::map<pid_t, int> ranks;
  const sigset_t signals = child_signal();
  sigset_t earlier;
  sigprocmask(SIG_BLOCK, &signals, &earlier);
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, children would vanish without a status.
  std::fflush(nullptr);
  for (int rank = 0; rank < count; ++rank) {
    const pid_t child = fork();
    if (child < 0) throw Error("cannot start rank ", rank, ": ", std::strerror(errno));
    if (child == 0) {
      sigprocmask(SIG_SETMASK, &earlier, nullptr);
      become_rank({.rank = rank,
                   .world_size = count,
                   .local_rank = rank,
                   .local_size = count,
                   .store_port = store.port,
                   .store_socket = store.socket},
                  launcher, rank_main);
    }
    ranks[child] = rank;
  }
  close(store.socket);

  const StopSignal stop;
  int result = 0;
  bool forwarded = false;
  while (!ranks.empty()) {
    int status = 0;
    const auto ended = ranks.extract(await_child(ranks, status, forwarded));
    if (!ended || status == 0) continue;
    // A rank that is still loading has nothing to save, and dies of the request to stop.
    const bool obeyed = StopSignal::asked() && WIFSIGNALED(status) &&
                        (WTERMSIG(status) == SIGTERM || WTERMSIG(status) == StopSignal::pending());
    if (obeyed && result == 0) {
      log::warning("stopped by ", StopSignal::name(StopSignal::pending()));
    } else if (WIFSIGNALED(status) && result == 0) {
      log::error("rank ", ended.mapped(), " was ended by a signal: ", strsignal(WTERMSIG(status)));
    }
    // A rank that only lost its peer may be gone before the peer that was given bad input is.
    result = std::max(result, WIFEXITED(status) ? WEXITSTATUS(status) : 1);
    // The others may be waiting for it in a collective, where they handle no gentler signal.
    for (const auto& [other, rank] : ranks) kill(other, SIGKILL);
  }
  sigprocmask(SIG_SETMASK, &earlier, nullptr);
  return result;
}

}  // namespace ebb
