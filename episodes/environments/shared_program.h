#pragma once

#include <chrono>
#include <condition_variable>
#include <map>

#include "episodes/environments/line_pipe.h"
#include "episodes/environments/source.h"

namespace ebb::detail {

class SharedProgram;

/// What differs between the protocols that run over JSON lines.
struct LineProtocol {
  /// The field whose integer ties an answer to its request.
  std::string id_field = "id";
  /// Runs on each new process before its first request, and returns what the program offers.
  std::function<Json(SharedProgram&)> handshake;
  /// A request without its id that the program answers at once. It is null if there is none.
  Json ping;
  /// Recognises a message that is no answer, and returns the reply to it, or null for no reply.
  std::function<std::optional<Json>(const Json&)> reply_to_unasked;
};

/// One process that has many requests open at once, and answers them in any order. It is safe
/// across threads.
///
/// A request's timeout starts again whenever an earlier request is answered, so that a program
/// which handles one line at a time has the whole timeout for each.
class SharedProgram {
 public:
  /// A command that cannot be run is an Error. `settings` and `protocol` must outlive the object.
  SharedProgram(const SourceSettings& settings, const LineProtocol& protocol,
                std::stop_token cancellation);

  /// Waits for the program to start, and returns the handshake's result. Throws a CallFailure.
  const Json& wait_until_ready();

  /// Throws a CallFailure if the process ends, writes what is no answer, or takes too long.
  Json ask(const Json& request);

  /// Sends a message that gets no answer.
  void tell(const Json& message);

  /// Whether the episodes that live in the process can go on there.
  bool is_usable() const;

  /// It is false after any timeout, because only ending the process frees what has hung.
  bool takes_new_episodes() const;

  /// Why the process takes no new episodes.
  std::string trouble() const;

  /// Ends the process without waiting.
  void end();
  bool has_ended() const { return pipe_.has_ended(); }

 private:
  using Clock = std::chrono::steady_clock;

  /// A request without an answer. It stays after its timeout, as the answer may still come.
  struct Request {
    int64_t order = 0;
    Clock::time_point started;    ///< When its timeout began.
    Clock::time_point overtaken;  ///< When a later request was last answered.
    bool is_ping = false;
    std::optional<Json> answer;
    std::condition_variable changed;
  };

  void start();
  std::shared_ptr<Request> send(int64_t id, std::string line);
  void send_ping();
  [[noreturn]] void time_out(const Request& request, Clock::time_point probed, double seconds);
  int64_t count_calls(int64_t up_to_order) const;
  void receive(std::string_view line);
  void fail(const std::string& reason);

  const SourceSettings& settings_;
  const LineProtocol& protocol_;
  std::once_flag started_;
  Json description_;
  std::optional<std::string> start_failure_;
  std::atomic<bool> is_ready_ = false;

  mutable std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Request>> open_;  ///< By id. The ids of pings are negative.
  int64_t sent_ = 0;
  std::optional<std::string> failure_;
  int64_t suspects_ = 0;  ///< The calls that were open at the failure.
  bool has_timed_out_ = false;
  bool is_stalled_ = false;
  bool answers_out_of_order_ = false;
  LinePipe pipe_;  ///< It is last, because its thread uses the other members.
};

}  // namespace ebb::detail
