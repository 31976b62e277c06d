#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>

#include "rewards/child_process.h"
#include "rewards/text_reward_options.h"

namespace ebb::detail {

/// A running program, and the thread that moves lines to and from it. It is safe across threads.
class LinePipe {
 public:
  /// The pipe's own thread calls both functions.
  struct Listener {
    /// Gets each line that is not blank. If it throws, the program is ended.
    std::function<void(std::string_view line)> on_line;
    /// Says once why no further line will come, as in "the program exited with status 3".
    std::function<void(const std::string& reason)> on_end;
  };

  /// A command that cannot be run is an Error. A stop signal or `cancellation` ends the program.
  LinePipe(const ProgramOptions& options, Listener listener, std::stop_token cancellation);
  ~LinePipe();

  /// Queues a line, which has no line end. It does not block.
  void send(std::string line);

  /// Whether the program has read all that was sent. At the start it is sent one space.
  bool has_read_all() const;

  /// The bytes that are queued because the program has not read on.
  size_t queued_bytes() const;

  /// Ends the program without waiting. With `gently`, the program first gets a second in which to
  /// read the queued lines and the end of its input.
  void end(bool gently);

  bool has_ended() const { return has_ended_; }

 private:
  enum class Ending { kNone, kGentle, kAtOnce };

  void run();
  std::string move_lines();
  void write_queued();
  bool read_lines();

  Listener listener_;
  std::stop_token cancellation_;
  mutable std::mutex mutex_;
  std::unique_ptr<rewards::ChildProcess> process_;  ///< It is null once the program has ended.
  std::deque<std::string> queue_;
  size_t written_ = 0;  ///< The bytes of the first queued line that are in the pipe.
  size_t queued_bytes_ = 0;
  std::string partial_line_;
  std::atomic<Ending> ending_ = Ending::kNone;
  std::atomic<bool> has_ended_ = false;
  std::thread thread_;
};

}  // namespace ebb::detail
