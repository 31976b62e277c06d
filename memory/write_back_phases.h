#pragma once

#include <algorithm>
#include <vector>

#include "memory/state.h"

namespace ebb::detail {

inline bool needs_any(const Phase& phase, State state) {
  return std::ranges::count(phase.needs, state, &Need::state) > 0;
}

/// The phases beside which the optimizer step of phase `step` can write its moments back: the
/// rollout that follows it, and before that any gather of an inference copy. There are none unless
/// that rollout samples from the stepped role.
inline std::vector<size_t> write_back_phases(const std::vector<Phase>& phases, size_t step) {
  const size_t next = (step + 1) % phases.size();
  const size_t after_next = (step + 2) % phases.size();
  if (!phases[next].uses({phases[step].stepped_role, State::kWeights})) return {};
  if (needs_any(phases[next], State::kKvCache)) return {next};
  if (needs_any(phases[next], State::kInferenceCopy) &&
      needs_any(phases[after_next], State::kKvCache)) {
    return {next, after_next};
  }
  return {};
}

}  // namespace ebb::detail
