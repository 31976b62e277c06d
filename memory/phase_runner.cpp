#include "memory/phase_runner.h"

#include <exception>

#include "core/cuda/runtime.h"
#include "core/error.h"

namespace ebb {

void PhaseRunner::add(const std::string& role, MemoryManager& manager) {
  require(managers_.emplace(role, &manager).second, "PhaseRunner: there are two roles named ",
          role);
  offload_all_but({});
  moved_before_ = engine_.moved_bytes();
}

void PhaseRunner::schedule(const std::vector<Phase>& phases) {
  upcoming_.insert(upcoming_.end(), phases.begin(), phases.end());
}

PhaseRunner::Scope PhaseRunner::enter(const Phase& phase) {
  require(!in_phase_, "PhaseRunner: ", phase.name, " cannot start inside another phase");
  require(!upcoming_.empty() && upcoming_.front().name == phase.name &&
              upcoming_.front().needs == phase.needs,
          "PhaseRunner: ", phase.name, " was entered, but the schedule has ",
          upcoming_.empty() ? "nothing" : upcoming_.front().name, " next");
  for (const Need& need : phase.needs) {
    require(managers_.contains(need.role), "PhaseRunner: ", phase.name, " needs the unknown role ",
            need.role);
  }
  upcoming_.pop_front();
  const Event asked = engine_.compute().record();
  offload_all_but(phase);
  for (const State state : kOrderIn) {
    for (const auto& [role, manager] : managers_) {
      if (phase.uses({role, state}) && !manager->resident(state)) manager->onload(state);
    }
  }
  timings_.push_back({phase.name, asked, engine_.compute().record(), {}});
  in_phase_ = true;
  return Scope(*this);
}

void PhaseRunner::offload_all_but(const Phase& phase) {
  for (const State state : kOrderOut) {
    for (const auto& [role, manager] : managers_) {
      const Need need{role, state};
      if (manager->resident(state) && plan_.offloads(need) && !phase.uses(need))
        manager->offload(state);
    }
  }
  // The plan counts on these pages being free before any are mapped.
  engine_.finish_releases();
}

void PhaseRunner::leave() {
  in_phase_ = false;
  if (std::uncaught_exceptions() > 0) {  // The device may be past answering.
    timings_.pop_back();
    return;
  }
  timings_.back().ended = engine_.compute().record();
  int64_t bytes = 0;
  if (engine_.device().is_cuda()) {
    bytes = cuda::memory_use().used;
  } else {
    for (const auto& [role, manager] : managers_) bytes += manager->resident_bytes();
  }
  device_peak_bytes_ = std::max(device_peak_bytes_, bytes);
}

PhaseReport PhaseRunner::take_report() {
  PhaseReport report{.device_peak_bytes = std::exchange(device_peak_bytes_, 0),
                     .host_bytes = engine_.host_store().used_bytes(),
                     .moved_bytes = engine_.moved_bytes() - moved_before_};
  moved_before_ = engine_.moved_bytes();
  for (const Timing& timing : std::exchange(timings_, {})) {
    auto entry = std::ranges::find(report.seconds, timing.phase,
                                   [](const auto& each) { return each.first; });
    if (entry == report.seconds.end()) entry = report.seconds.insert(entry, {timing.phase, 0});
    entry->second += timing.ended.seconds_since(timing.begun);
    report.memory_wait_seconds += timing.begun.seconds_since(timing.asked);
  }
  return report;
}

}  // namespace ebb
