#include "memory/planner.h"

#include <algorithm>
#include <iomanip>

#include "core/error.h"
#include "core/text.h"

namespace ebb {
namespace {

std::string table_row(const std::string& label, const std::vector<std::string>& cells) {
  std::string row = concat("  ", std::left, std::setw(16), label);
  for (const std::string& cell : cells) row += concat(std::setw(18), cell);
  return row;
}

}  // namespace

MemoryPlan::MemoryPlan(std::vector<StateSize> states, std::vector<Phase> phases,
                       int64_t device_budget)
    : states_(std::move(states)), phases_(std::move(phases)) {
  require(!phases_.empty(), "MemoryPlan: expected at least one phase");
  // Dropping costs nothing, and weights are a fraction of the optimizer's bytes.
  for (const State state : {State::kKvCache, State::kGradBuffers, State::kWeights,
                            State::kMainWeights, State::kOptimizerStates}) {
    for (StateSize& size : states_) {
      if (size.what.state == state && !size.offloaded)
        size.offloaded = device_peak_bytes() > device_budget;
    }
  }
}

bool MemoryPlan::offloads(const Need& need) const {
  const auto found = std::ranges::find(states_, need, &StateSize::what);
  return found != states_.end() && found->offloaded == true;
}

int64_t MemoryPlan::device_bytes(const Phase& phase) const {
  int64_t bytes = phase.activation_bytes;
  for (const StateSize& size : states_) {
    if (size.offloaded != true || phase.uses(size.what)) bytes += size.device_bytes;
  }
  return bytes;
}

const Phase& MemoryPlan::largest_phase() const {
  return *std::ranges::max_element(phases_, {},
                                   [&](const Phase& phase) { return device_bytes(phase); });
}

int64_t MemoryPlan::host_bytes() const {
  int64_t bytes = 0;
  for (const StateSize& size : states_) bytes += size.offloaded == true ? size.store_bytes : 0;
  return bytes;
}

std::vector<std::string> MemoryPlan::table() const {
  std::vector<std::string> header;
  for (const State state : kOrderIn) header.push_back(state_name(state) + " ");
  std::vector<std::string> lines = {table_row("role", header)};
  std::vector<std::string> roles;
  for (const StateSize& size : states_) {
    if (std::ranges::count(roles, size.what.role) == 0) roles.push_back(size.what.role);
  }
  for (const std::string& role : roles) {
    std::vector<std::string> cells(kOrderIn.size(), "- ");
    for (const StateSize& size : states_) {
      if (size.what.role != role || size.device_bytes == 0) continue;
      cells[static_cast<size_t>(size.what.state)] =
          format_bytes(size.device_bytes) + (*size.offloaded ? "*" : " ");
    }
    lines.push_back(table_row(role, cells));
  }
  lines.push_back(concat("  * on the device only when a phase needs it; the host store holds ",
                         format_bytes(host_bytes())));
  lines.push_back(table_row("phase", {"state ", "activations ", "on the device "}));
  for (const Phase& phase : phases_) {
    const int64_t total = device_bytes(phase);
    lines.push_back(table_row(phase.name, {format_bytes(total - phase.activation_bytes) + " ",
                                           "~" + format_bytes(phase.activation_bytes) + " ",
                                           "~" + format_bytes(total) + " "}));
  }
  return lines;
}

}  // namespace ebb
