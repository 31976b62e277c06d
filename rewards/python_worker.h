#pragma once

#include <mutex>
#include <string_view>

#include "rewards/program_pool.h"

/// Ebb's Python worker, which hosts a user's code in the user's interpreter. The build puts its
/// sources, from python/, into the binary. python/ebb_worker/server.py describes the protocol.
namespace ebb::detail {

std::string_view python_bootstrap();

/// The source of each module of the package `ebb_worker`, by the module's name.
Json python_modules();

/// Copies of the worker that host the same object of a user's file.
class PythonWorkers {
 public:
  /// Starts the copies in the interpreter that `options.command` names. Each loads the object of
  /// `options.python` as a `kind`, such as "reward", with `settings`. A failure is an InputError.
  PythonWorkers(const ProgramOptions& options, const std::string& kind, const Json& settings,
                std::stop_token cancellation);

  /// What the worker said of the object when it loaded it.
  const Json& description() const { return description_; }

  void begin_step() { pool_->begin_step(); }

  /// Like ProgramPool::ask. A failure that the worker reports is an Error.
  Json ask(size_t worker, const Json& request, const std::string& context);

 private:
  std::once_flag described_;
  Json description_;
  std::optional<ProgramPool> pool_;
};

/// An error that the worker has reported, made fit for a message.
std::string python_failure(const Json& error);

}  // namespace ebb::detail
