#include "rewards/program_pool.h"

#include <future>

#include "core/log.h"
#include "rewards/replies.h"

namespace ebb::detail {

using rewards::LineProgram;

ProgramPool::ProgramPool(ProgramOptions options, LineProgram::Limits limits, Setup setup)
    : options_(std::move(options)), limits_(std::move(limits)), setup_(std::move(setup)) {
  std::vector<std::future<std::unique_ptr<LineProgram>>> starting(options_.workers);
  for (auto& copy : starting) copy = std::async(std::launch::async, [this] { return start(); });
  for (auto& copy : starting) copies_.push_back(copy.get());
}

std::unique_ptr<LineProgram> ProgramPool::start() const {
  auto copy = std::make_unique<LineProgram>(options_, limits_);
  copy->wait_until_ready();
  if (setup_) setup_(*copy);
  return copy;
}

/// A copy that has crashed, hung or written out of turn is ended. One whose answer only reports a
/// failure is still in step with its input, and is kept.
std::string ProgramPool::ask(size_t worker, const std::string& line, const std::string& context) {
  std::unique_ptr<LineProgram>& copy = copies_.at(worker);
  while (true) {
    throw_if_stopped(limits_.cancellation);
    try {
      if (!copy) copy = start();
      return copy->ask(line);
    } catch (const rewards::PassingError& error) {
      copy.reset();
      const int64_t restart = ++restarts_;
      if (restart > options_.retries) {
        give_up(error, concat("no restart is left in this step (retries: ", options_.retries, ")"));
      }
      log::warning(context, error.what(), "; restart ", restart, " of ", options_.retries);
    } catch (const Error&) {
      copy.reset();
      throw;
    }
  }
}

}  // namespace ebb::detail
