#pragma once

#include <chrono>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "rewards/child_process.h"
#include "rewards/text_reward_options.h"

namespace ebb::rewards {

/// A running program that answers a line with a line. A crash or a hang is a PassingError, and any
/// other output an Error, as is a stop signal. After any, the object is of no further use.
///
/// A bare number does not say which line it answers, so one stray line would shift all later
/// answers. Hence an answer counts only once the program has come back for more input with nothing
/// else written. To see that, it is sent a space, which becomes the start of its next line.
class LineProgram {
 public:
  struct Limits {
    size_t answer_bytes = size_t{1} << 20;
    std::stop_token cancellation;  ///< It ends a wait as a stop signal does.
  };

  explicit LineProgram(const ProgramOptions& options) : LineProgram(options, Limits()) {}
  LineProgram(const ProgramOptions& options, Limits limits);

  /// Returns when the program has started to read.
  void wait_until_ready();

  /// Neither line includes its end.
  std::string ask(const std::string& line);

 private:
  void wait_until_it_reads_on();
  void send(std::string_view bytes);

  /// Collects output meanwhile, so that neither side can block the other.
  void wait_until(const std::function<bool()>& done, std::string_view failure);
  void collect_output();
  void refuse_unasked_output();

  ChildProcess process_;
  std::chrono::duration<double> timeout_;
  Limits limits_;
  std::chrono::steady_clock::time_point started_;  ///< Of what the timeout now applies to.
  std::string output_;
};

}  // namespace ebb::rewards
