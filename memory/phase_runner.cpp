#include "memory/phase_runner.h"

#include <exception>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "memory/activation_window.h"
#include "memory/layer_window.h"
#include "memory/moment_prefetch.h"

namespace ebb {

void PhaseRunner::add(const std::string& role, MemoryManager& manager) {
  require(manager.layer_window() != nullptr || !plan_.layer_streaming(role).any(),
          "PhaseRunner: the plan streams ", role,
          " by layer, but its manager does not. Call stream_layers, or set memory.stream_layers to "
          "never");
  const Stream stream =
      plan_.request().overlap ? Stream::create(engine_.device()) : engine_.compute();
  require(roles_.emplace(role, Role{&manager, stream, {}}).second,
          "PhaseRunner: there are two roles named ", role);
  note_device_bytes();
  for (const State state : kOrderOut) {
    const auto allowed = [&](const Phase& phase) { return plan_.allows({role, state}, phase); };
    const bool present = manager.resident(state) && !manager.regions(state).empty();
    if (present && !std::ranges::all_of(plan_.request().phases, allowed)) manager.offload(state);
  }
  engine_.finish_releases();
  moved_before_ = engine_.moved_bytes();
}

void PhaseRunner::schedule(const std::vector<Phase>& phases) {
  for (const Phase& phase : phases) upcoming_.push_back(plan_.with_windows(phase));
}

PhaseRunner::Scope PhaseRunner::enter(const Phase& wanted) {
  const Phase phase = plan_.with_windows(wanted);
  require(!in_phase_, "PhaseRunner: ", phase.name, " cannot start inside another phase");
  require(!upcoming_.empty() && upcoming_.front() == phase, "PhaseRunner: ", phase.name,
          " was entered, but the schedule has ",
          upcoming_.empty() ? "nothing" : upcoming_.front().name, " next");
  for (const Need& need : phase.needs) {
    require(roles_.contains(need.role), "PhaseRunner: ", phase.name, " needs the unknown role ",
            need.role);
  }
  engine_.check_disk();
  for (const auto& [name, role] : roles_) {
    if (detail::LayerWindow* window = role.manager->layer_window()) window->settle();
  }
  const Event asked = engine_.compute().record();
  send_away(phase);
  fit_allocator(phase);
  if (!plan_.request().overlap) engine_.finish_reclaiming();
  bring([&](const Need& need) { return phase.uses(need); });
  for (const Need& need : phase.needs) {
    // Each weight waits for its own update when it is read, so a phase starts on those that are
    // done.
    const Role& role = roles_.at(need.role);
    engine_.compute().wait(need.state == State::kWeights ? role.weights_arrived
                                                         : role.stream.record());
  }
  bring([&](const Need& need) {
    return need.state == State::kWeights && allowed_until_needed(need);
  });
  engine_.finish_reclaiming();
  upcoming_.pop_front();

  const int64_t bytes = note_device_bytes();
  if (profiler_ != nullptr) profiler_->start();
  timings_.push_back({phase.name, asked, engine_.compute().record(), {}, bytes});
  for (auto& [name, role] : roles_) {
    if (!role.weights_updated || !phase.uses({name, State::kWeights})) continue;
    timings_.back().updates.push_back(*std::exchange(role.weights_updated, std::nullopt));
  }
  in_phase_ = true;
  return Scope(*this);
}

/// After the announced phases, those of the plan are expected.
bool PhaseRunner::allowed_until_needed(const Need& need) const {
  const auto decides = [&](const Phase& phase) {
    return phase.uses(need) || !plan_.allows(need, phase);
  };
  if (const auto next = std::ranges::find_if(upcoming_, decides); next != upcoming_.end()) {
    return next->uses(need);
  }
  const auto next = std::ranges::find_if(plan_.request().phases, decides);
  return next == plan_.request().phases.end() || next->uses(need);
}

void PhaseRunner::send_away(const Phase& phase) {
  const Event last_use = engine_.compute().record();
  for (const State state : kOrderOut) {
    for (const auto& [name, role] : roles_) {
      const std::set<const Region*> regions = role.manager->regions(state);
      if (regions.empty()) continue;
      if (role.manager->resident(state) && !allowed_until_needed({name, state})) {
        const auto guard = role.stream.use();
        role.stream.wait(last_use);
        role.manager->offload(state);
      }
      if (plan_.allows({name, state}, phase)) continue;
      for (const Region* region : regions) engine_.reclaim(*region);
    }
  }
}

void PhaseRunner::bring(const std::function<bool(const Need&)>& wanted) {
  for (const State state : kOrderIn) {
    for (auto& [name, role] : roles_) {
      if (role.manager->resident(state) || !wanted({name, state})) continue;
      // Weights take the room bucket by bucket, as it comes free.
      if (state != State::kWeights) engine_.finish_reclaiming();
      const auto guard = role.stream.use();
      role.manager->onload(state);
      if (state == State::kWeights) role.weights_arrived = role.stream.record();
    }
  }
}

void PhaseRunner::run_step(const std::string& role, const std::function<void()>& step) {
  if (before_step_) before_step_();
  if (!plan_.streams(role)) return step();
  if (detail::LayerWindow* window = roles_.at(role).manager->layer_window()) window->settle();
  const std::shared_ptr<detail::MomentPrefetch> prefetch = std::exchange(prefetch_, {}).lock();
  // The allocator waits for each stream whose blocks it gives back. So it must give back those of
  // the step's stream before the write-back is queued. Prefetched moments can go while that runs.
  const Phase* rollout = defers_write_back(role) ? phase_without_workspace() : nullptr;
  if (rollout != nullptr && prefetch && prefetch->held_bytes() > 0) {
    prefetch->before_use(cuda::empty_cache);
  } else if (rollout != nullptr) {
    fit_allocator(*rollout);
  }
  const Stream& stream = roles_.at(role).stream;
  stream.wait(engine_.compute().record());
  const auto guard = stream.use();
  const Event begun = stream.record();
  step();
  if (prefetch) prefetch->finish();
  if (rollout != nullptr) fit_allocator(*rollout);
  if (Timeline* timeline = engine_.timeline()) {
    timeline->add(role + " steps", "streamed step", begun, stream.record());
  }
}

bool PhaseRunner::defers_write_back(const std::string& role) const {
  return may_defer_before(role, 0);
}

/// Whether a step that comes just before the upcoming phase of this index defers its write-back.
bool PhaseRunner::may_defer_before(const std::string& role, size_t upcoming) const {
  return plan_.defers_write_back(role) &&
         (upcoming >= upcoming_.size() || !upcoming_[upcoming].uses({role, State::kGradBuffers}));
}

std::shared_ptr<detail::MomentPrefetch> PhaseRunner::prefetch_moments(
    const std::string& role, MixedPrecisionOptimizer& optimizer) {
  if (upcoming_.empty() || upcoming_.front().stepped_role != role || !may_defer_before(role, 1)) {
    return nullptr;
  }
  if (!prefetch_lane_) prefetch_lane_ = {"moments in early", Stream::create(engine_.device())};
  auto prefetch = std::make_shared<detail::MomentPrefetch>(optimizer, engine_, *prefetch_lane_);
  prefetch_ = prefetch;
  return prefetch;
}

void PhaseRunner::note_update(const std::string& role, const Event& weights_updated) {
  if (plan_.streams(role)) roles_.at(role).weights_updated = weights_updated;
}

detail::ActivationWindow& PhaseRunner::activations() {
  if (!activations_) {
    activations_ =
        std::make_shared<detail::ActivationWindow>(engine_, plan_.request().activation_store_bytes);
  }
  return *activations_;
}

/// The first phase before which a GPU's allocator gives its memory back, or null.
const Phase* PhaseRunner::phase_without_workspace() const {
  const auto& phases = plan_.request().phases;
  const auto releases = [&](const Phase& phase) { return plan_.releases_workspace(phase); };
  const auto found = std::ranges::find_if(phases, releases);
  return engine_.device().is_cuda() && found != phases.end() ? &*found : nullptr;
}

void PhaseRunner::fit_allocator(const Phase& phase) {
  const bool releases = engine_.device().is_cuda() && plan_.releases_workspace(phase);
  if (std::exchange(workspace_released_, releases) == releases) return;
  if (releases) cuda::empty_cache();
  cuda::limit_allocator(plan_.allocator_limit(phase));
}

int64_t PhaseRunner::note_device_bytes() {
  int64_t bytes = 0;
  if (engine_.device().is_cuda()) {
    bytes = cuda::memory_use().used;
  } else {
    for (const auto& [name, role] : roles_) bytes += role.manager->resident_bytes();
  }
  device_peak_bytes_ = std::max(device_peak_bytes_, bytes);
  return bytes;
}

void PhaseRunner::leave() {
  in_phase_ = false;
  if (std::uncaught_exceptions() > 0) {  // The device may be past answering.
    timings_.pop_back();
    return;
  }
  timings_.back().ended = engine_.compute().record();
  if (profiler_ != nullptr) profiler_->stop(timings_.back().phase);
  timings_.back().device_bytes = std::max(timings_.back().device_bytes, note_device_bytes());
}

PhaseReport PhaseRunner::take_report() {
  PhaseReport report{.device_peak_bytes = std::exchange(device_peak_bytes_, 0),
                     .host_bytes = engine_.host_store().used_bytes(),
                     .moved_bytes = engine_.moved_bytes() - moved_before_,
                     .disk_bytes = engine_.disk_bytes()};
  moved_before_ = engine_.moved_bytes();
  for (const Timing& timing : std::exchange(timings_, {})) {
    auto entry = std::ranges::find(report.seconds, timing.phase,
                                   [](const auto& each) { return each.first; });
    if (entry == report.seconds.end()) entry = report.seconds.insert(entry, {timing.phase, 0});
    const double seconds = timing.ended.seconds_since(timing.begun);
    double waited = 0;
    for (const Event& update : timing.updates) {
      waited = std::clamp(update.seconds_since(timing.begun), waited, std::max(waited, seconds));
    }
    entry->second += seconds - waited;
    int64_t& most = report.device_bytes[timing.phase];
    most = std::max(most, timing.device_bytes);
    report.memory_wait_seconds += waited + timing.begun.seconds_since(timing.asked);
    if (Timeline* timeline = engine_.timeline()) {
      timeline->add("phases", "wait for memory", timing.asked, timing.begun);
      timeline->add("phases", timing.phase, timing.begun, timing.ended);
    }
  }
  engine_.check_disk();
  return report;
}

}  // namespace ebb
