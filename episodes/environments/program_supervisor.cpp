#include "episodes/environments/program_supervisor.h"

#include "core/log.h"

namespace ebb::detail {

ProgramSupervisor::ProgramSupervisor(SourceSettings settings, LineProtocol protocol,
                                     std::stop_token cancellation)
    : settings_(std::move(settings)),
      protocol_(std::move(protocol)),
      cancellation_(std::move(cancellation)),
      workers_(settings_.program.workers) {
  for (auto& program : workers_) program = start(nullptr);
  for (const auto& program : workers_) program->wait_until_ready();
  description_ = workers_.front()->wait_until_ready();
}

std::shared_ptr<SharedProgram> ProgramSupervisor::worker() {
  const std::scoped_lock lock(workers_mutex_);
  std::shared_ptr<SharedProgram>& program = workers_[turn_++ % workers_.size()];
  if (!program->takes_new_episodes()) {
    log::warning(settings_.key, ": ", program->trouble(), "; a new process takes its place");
    program = start(nullptr);
  }
  return program;
}

std::shared_ptr<SharedProgram> ProgramSupervisor::spare(size_t level) {
  Spares& spares = spares_.at(level);
  const std::scoped_lock lock(spares.mutex);
  std::shared_ptr<SharedProgram> program = spares.newest.lock();
  if (!program || spares.calls == kIsolations[level].calls || !program->takes_new_episodes()) {
    program.reset();
    {
      std::unique_lock ending_lock(ending_mutex_);
      spare_ended_.wait(ending_lock, [&] { return spares.running < kIsolations[level].processes; });
    }
    throw_if_cancelled(cancellation_);
    spares.newest = program = start(&spares);
    spares.calls = 0;
  }
  ++spares.calls;
  return program;
}

std::shared_ptr<SharedProgram> ProgramSupervisor::start(Spares* spares) {
  std::unique_ptr<SharedProgram> program;
  try {
    program = std::make_unique<SharedProgram>(settings_, protocol_, cancellation_);
  } catch (const std::exception& error) {
    throw CallFailure(CallFailure::Kind::kUnavailable, error.what());
  }
  if (spares != nullptr) {
    const std::scoped_lock lock(ending_mutex_);
    ++spares->running;
  }
  return {program.release(), [this, spares](SharedProgram* unused) {
            retire(std::unique_ptr<SharedProgram>(unused), spares);
          }};
}

void ProgramSupervisor::retire(std::unique_ptr<SharedProgram> program, Spares* spares) {
  program->end();
  const std::scoped_lock lock(ending_mutex_);
  ending_.remove_if([](const auto& earlier) { return earlier->has_ended(); });
  ending_.push_back(std::move(program));
  if (spares != nullptr) --spares->running;
  spare_ended_.notify_all();
}

}  // namespace ebb::detail
