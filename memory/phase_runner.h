#pragma once

#include <deque>
#include <map>

#include "core/copy_engine.h"
#include "memory/memory_manager.h"
#include "memory/planner.h"

namespace ebb {

/// What the phases since the last report took.
struct PhaseReport {
  std::vector<std::pair<std::string, double>> seconds;  ///< By phase name, in order of first use.
  double memory_wait_seconds = 0;                       ///< Between phases, for state to move.
  int64_t device_peak_bytes = 0;  ///< The driver's figure on a GPU; the resident state on the CPU.
  int64_t host_bytes = 0;
  int64_t moved_bytes = 0;
};

/// Makes each phase's needs true, so that an algorithm contains no offload call.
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

  /// Takes charge of a role, and at once offloads what the plan says, to make room for the next.
  void add(const std::string& role, MemoryManager& manager);

  /// Announces phases, which must then be entered in this order.
  void schedule(const std::vector<Phase>& phases);

  /// Offloads what the phase does not need and the plan lets go, and onloads what it needs.
  Scope enter(const Phase& phase);

  /// Waits for the phases to end on the device, and starts a new report.
  PhaseReport take_report();

 private:
  struct Timing {
    std::string phase;
    Event asked, begun, ended;
  };

  void offload_all_but(const Phase& phase);
  void leave();

  CopyEngine& engine_;
  MemoryPlan plan_;
  std::map<std::string, MemoryManager*> managers_;
  std::deque<Phase> upcoming_;
  std::vector<Timing> timings_;
  bool in_phase_ = false;
  int64_t device_peak_bytes_ = 0;
  int64_t moved_before_ = 0;
};

}  // namespace ebb
