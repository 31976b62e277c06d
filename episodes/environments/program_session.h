#pragma once

#include "episodes/environments/program_supervisor.h"

namespace ebb::detail {

/// Requests to a program, which the failures that other episodes cause do not reach. One thread
/// uses it at a time.
///
/// When a process fails, each request that was open in it is tried again in ever smaller groups,
/// until it succeeds or fails alone. A session with state first repeats its earlier requests in
/// whichever process it moves to.
class ProgramSession {
 public:
  struct State {
    Json close;  ///< The message that frees the session's state in a process.
    /// Whether a repeated request must get its earlier answer. Otherwise a difference is a warning.
    bool must_repeat = true;
  };

  /// Without `state`, each request stands alone.
  explicit ProgramSession(ProgramSupervisor& supervisor, std::optional<State> state = std::nullopt)
      : supervisor_(supervisor), state_(std::move(state)) {}
  ~ProgramSession() { leave(); }
  ProgramSession(const ProgramSession&) = delete;
  ProgramSession& operator=(const ProgramSession&) = delete;

  /// Throws a CallFailure if this request itself fails, which leaves the state as it was before.
  /// `on_retry` is called before each attempt but the first, and may change the request.
  Json ask(Json request, const std::function<void(Json&)>& on_retry = nullptr);

 private:
  struct Exchange {
    Json request;
    size_t answer_hash;
  };

  void enter(std::shared_ptr<SharedProgram> program);
  void leave();

  ProgramSupervisor& supervisor_;
  std::optional<State> state_;
  std::shared_ptr<SharedProgram> program_;
  std::vector<Exchange> history_;
};

}  // namespace ebb::detail
