#pragma once

#include <deque>
#include <functional>
#include <map>

#include "core/copy_engine.h"
#include "core/profiler.h"
#include "memory/memory_manager.h"
#include "memory/planner.h"

namespace ebb {

class MixedPrecisionOptimizer;

namespace detail {
class ActivationWindow;
class MomentPrefetch;
}  // namespace detail

/// What the phases since the last report took.
struct PhaseReport {
  std::vector<std::pair<std::string, double>> seconds;  ///< By phase name, in order of first use.
  std::map<std::string, int64_t> device_bytes;          ///< The peak of each phase, by its name.
  double memory_wait_seconds = 0;  ///< The time spent between phases, waiting for state to move.
  int64_t device_peak_bytes = 0;   ///< The driver's figure on a GPU; the resident state on the CPU.
  int64_t host_bytes = 0;
  int64_t moved_bytes = 0;
  int64_t disk_bytes = 0;
};

/// Offloads and onloads state as the phases need it, so that an algorithm contains no offload call.
///
/// Each role has a stream of its own, on which its manager is called. So a manager's moves are
/// ordered among themselves and after a step in the background, and compute waits only for what a
/// phase needs.
class PhaseRunner {
 public:
  /// The phase is running for as long as this lasts.
  class [[nodiscard]] Scope {
   public:
    ~Scope() { runner_.leave(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    friend class PhaseRunner;
    explicit Scope(PhaseRunner& runner) : runner_(runner) {}

    PhaseRunner& runner_;
  };

  PhaseRunner(CopyEngine& engine, MemoryPlan plan) : engine_(engine), plan_(std::move(plan)) {}

  /// Takes charge of a role, and at once offloads what does not always stay, to make room for the
  /// next role.
  void add(const std::string& role, MemoryManager& manager);

  /// Announces phases, which must then be entered in this order.
  void schedule(const std::vector<Phase>& phases);

  /// Onloads what the phase needs. As far as the plan allows, what later phases need starts to
  /// come, and what they do not goes out beside this one.
  Scope enter(const Phase& wanted);

  /// Queues a role's optimizer step. A streamed one runs on under the phases that follow.
  void run_step(const std::string& role, const std::function<void()>& step);

  /// Whether the role's coming step should write its moments back beside the phases that follow.
  bool defers_write_back(const std::string& role) const;

  /// Call this in the phase of a role's backward passes. If a step with a deferred write-back is
  /// next, the last pass prefetches its moments, for as long as the result is kept. Otherwise the
  /// result is null.
  [[nodiscard]] std::shared_ptr<detail::MomentPrefetch> prefetch_moments(
      const std::string& role, MixedPrecisionOptimizer& optimizer);

  /// Notes when a step will have updated the weights. If a phase has to wait for that, the time
  /// counts as a wait for memory and not as the phase's.
  void note_update(const std::string& role, const Event& weights_updated);

  /// `wait` is called before each optimizer step, until this is called with null.
  void hold_steps(std::function<void()> wait) { before_step_ = std::move(wait); }

  /// Keeps the activations of the waves of all roles.
  detail::ActivationWindow& activations();

  /// Waits for the phases to end on the device, and starts a new report.
  PhaseReport take_report();

  /// Profiles every phase until this is called with null.
  void profile_into(Profiler* profiler) { profiler_ = profiler; }

  const MemoryPlan& plan() const { return plan_; }

 private:
  struct Role {
    MemoryManager* manager;
    Stream stream;
    Event weights_arrived;
    std::optional<Event> weights_updated;
  };
  struct Timing {
    std::string phase;
    Event asked, begun, ended;
    int64_t device_bytes;
    std::vector<Event> updates;  ///< Those of the weights that the phase is the first to read.
  };

  bool allowed_until_needed(const Need& need) const;
  void send_away(const Phase& phase);
  void bring(const std::function<bool(const Need&)>& wanted);
  bool may_defer_before(const std::string& role, size_t upcoming) const;
  const Phase* phase_without_workspace() const;
  void fit_allocator(const Phase& phase);
  int64_t note_device_bytes();
  void leave();

  CopyEngine& engine_;
  MemoryPlan plan_;
  std::map<std::string, Role> roles_;
  std::deque<Phase> upcoming_;  // Starts with the phase that is being entered.
  std::vector<Timing> timings_;
  std::function<void()> before_step_;
  std::shared_ptr<detail::ActivationWindow> activations_;
  std::weak_ptr<detail::MomentPrefetch> prefetch_;
  std::optional<CopyEngine::Lane> prefetch_lane_;
  Profiler* profiler_ = nullptr;
  bool in_phase_ = false;
  bool workspace_released_ = false;
  int64_t device_peak_bytes_ = 0;
  int64_t moved_before_ = 0;
};

}  // namespace ebb
