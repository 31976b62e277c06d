#pragma once

#include <array>
#include <list>

#include "episodes/environments/shared_program.h"

namespace ebb::detail {

/// The processes of one program: its `workers`, which all episodes share and which are replaced
/// when they fail, and spare ones in which the calls that a failure has hit are tried apart. It is
/// safe across threads, and must outlive the processes that it hands out.
class ProgramSupervisor {
 public:
  /// How far a call is kept from the others.
  struct Isolation {
    int64_t calls;      ///< The most calls that share a spare process.
    int64_t processes;  ///< The most such processes at once.
  };

  /// A call that fails again moves on to a smaller group, and at last has a process to itself.
  static constexpr std::array<Isolation, 3> kIsolations = {{{64, 4}, {8, 4}, {1, 8}}};

  /// Starts the workers, and throws an Error if one of them does not start.
  ProgramSupervisor(SourceSettings settings, LineProtocol protocol, std::stop_token cancellation);

  const SourceSettings& settings() const { return settings_; }
  const std::stop_token& cancellation() const { return cancellation_; }

  /// What the handshake with the first worker returned.
  const Json& description() const { return description_; }

  /// An id that no other request has.
  int64_t next_id() { return ++last_id_; }

  /// The next worker in turn. It may not have started yet.
  std::shared_ptr<SharedProgram> worker();

  /// A spare process of `kIsolations[level]`, which ends when its last user drops it. This waits
  /// while that level has all of its processes.
  std::shared_ptr<SharedProgram> spare(size_t level);

 private:
  struct Spares {
    std::mutex mutex;  ///< It guards `newest` and `calls`.
    std::weak_ptr<SharedProgram> newest;
    int64_t calls = 0;
    int64_t running = 0;  ///< `ending_mutex_` guards it.
  };

  std::shared_ptr<SharedProgram> start(Spares* spares);
  void retire(std::unique_ptr<SharedProgram> program, Spares* spares);

  SourceSettings settings_;
  LineProtocol protocol_;
  std::stop_token cancellation_;
  Json description_;
  std::atomic<int64_t> last_id_ = 0;

  std::mutex ending_mutex_;
  std::condition_variable spare_ended_;
  /// The processes that have been told to end, so that no episode waits for them to do so.
  std::list<std::unique_ptr<SharedProgram>> ending_;
  std::array<Spares, kIsolations.size()> spares_;

  std::mutex workers_mutex_;
  size_t turn_ = 0;
  std::vector<std::shared_ptr<SharedProgram>> workers_;
};

}  // namespace ebb::detail
