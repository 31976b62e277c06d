#include "plan/phases.h"

#include <algorithm>

namespace ebb::detail {

std::vector<Phase> distinct_phases(const std::vector<Stages>& steps, const Stages& occasional) {
  std::vector<Phase> phases;
  for (const Stages& step : steps) {
    ptrdiff_t place = 0;  // A new phase goes after those that this step has had.
    for (const Stage& stage : step) {
      if (!stage.phase) continue;
      auto known = std::ranges::find(phases, *stage.phase);
      if (known == phases.end()) known = phases.insert(phases.begin() + place, *stage.phase);
      place = std::max(place, known - phases.begin() + 1);
    }
  }
  for (const Stage& stage : occasional) {
    const auto covers = [&](const Phase& phase) {
      return std::ranges::all_of(stage.phase->needs,
                                 [&](const Need& need) { return phase.uses(need); });
    };
    if (stage.phase && std::ranges::none_of(phases, covers)) phases.push_back(*stage.phase);
  }
  return phases;
}

}  // namespace ebb::detail
