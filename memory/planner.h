#pragma once

#include <optional>
#include <string>
#include <vector>

#include "memory/state.h"

namespace ebb {

/// One rank's share of some state.
struct StateSize {
  Need what;
  int64_t device_bytes = 0;
  int64_t store_bytes = 0;  ///< On the host, if it is offloaded. 0 for state that is dropped.
  /// Whether it leaves the device when a phase does not need it. Unset, the planner decides.
  std::optional<bool> offloaded;
};

/// What is where during each phase, from plain sizes.
class MemoryPlan {
 public:
  /// Offloads what was left open, the cheapest to move first, until every phase fits the budget
  /// or nothing is left.
  MemoryPlan(std::vector<StateSize> states, std::vector<Phase> phases, int64_t device_budget);

  bool offloads(const Need& need) const;

  /// The state on the device during `phase`, and its estimated activations.
  int64_t device_bytes(const Phase& phase) const;

  const Phase& largest_phase() const;
  int64_t device_peak_bytes() const { return device_bytes(largest_phase()); }
  int64_t host_bytes() const;

  /// Lines of text: the state of each role, then the bytes of each phase.
  std::vector<std::string> table() const;

 private:
  std::vector<StateSize> states_;
  std::vector<Phase> phases_;
};

}  // namespace ebb
