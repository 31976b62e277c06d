#pragma once

#include <stop_token>

#include "core/json.h"
#include "rewards/child_process.h"

namespace ebb::detail {

/// Ebb's Python worker, for python/ebb_worker/wandb_run.py. Unlike the worker of a reward, it goes
/// on answering after a stop signal, because a stopped run still has to be closed.
class WandbWorker {
 public:
  WandbWorker(const std::vector<std::string>& interpreter, std::stop_token cancellation);

  /// A failure that the worker reports, its end, a long silence and a cancellation are Errors.
  Json ask(const Json& request);

 private:
  std::string exchange(std::string_view line);

  std::string interpreter_;
  std::stop_token cancellation_;
  rewards::ChildProcess process_;
};

}  // namespace ebb::detail
