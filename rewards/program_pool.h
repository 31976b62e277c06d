#pragma once

#include <atomic>
#include <memory>

#include "rewards/line_program.h"

namespace ebb::detail {

/// The running copies of a program, one for each worker. A copy that crashes or hangs is restarted.
class ProgramPool {
 public:
  /// Runs on each new copy, before its first request. Several threads may call it at once.
  using Setup = std::function<void(rewards::LineProgram&)>;

  /// Starts all the copies, and throws an Error if one of them does not start.
  ProgramPool(ProgramOptions options, rewards::LineProgram::Limits limits, Setup setup = nullptr);

  /// Allows `retries` more restarts, over all workers.
  void begin_step() { restarts_ = 0; }

  /// Returns the answer of that worker's copy. `context` starts the warning about a restart.
  /// Different workers may ask at once.
  std::string ask(size_t worker, const std::string& line, const std::string& context);

 private:
  std::unique_ptr<rewards::LineProgram> start() const;

  ProgramOptions options_;
  rewards::LineProgram::Limits limits_;
  Setup setup_;
  /// An entry is null after a failure, until it is needed again.
  std::vector<std::unique_ptr<rewards::LineProgram>> copies_;
  std::atomic<int64_t> restarts_ = 0;
};

}  // namespace ebb::detail
