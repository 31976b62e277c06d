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
#include "parallel/sockets.h"

namespace ebb {
namespace {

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
  std::fflush(nullptr);
  for (int rank = 0; rank < count; ++rank) {
    const pid_t child = fork();
    if (child < 0) throw Error("cannot start rank ", rank, ": ", std::strerror(errno));
    if (child == 0) {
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

  int result = 0;
  while (!ranks.empty()) {
    int status = 0;
    const pid_t child = wait(&status);
    if (child < 0 && errno != EINTR) throw Error("lost the ranks: ", std::strerror(errno));
    const auto ended = ranks.extract(child);
    if (!ended || status == 0) continue;
    if (WIFSIGNALED(status) && result == 0) {
      log::error("rank ", ended.mapped(), " was ended by a signal: ", strsignal(WTERMSIG(status)));
    }
    // A rank that only lost its peer may be gone before the peer that was given bad input is.
    result = std::max(result, WIFEXITED(status) ? WEXITSTATUS(status) : 1);
    // The others may be waiting for it in a collective, where they handle no gentler signal.
    for (const auto& [other, rank] : ranks) kill(other, SIGKILL);
  }
  return result;
}

}  // namespace ebb
