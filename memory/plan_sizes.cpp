// What a plan adds up to. planner.cpp has how it is chosen.
#include <algorithm>

#include "core/error.h"
#include "memory/planner.h"

namespace ebb {
namespace {

int64_t total_of(const StateSize& size, int64_t StateSize::Bucket::* bytes, size_t begin,
                 size_t end) {
  int64_t total = 0;
  for (size_t bucket = begin; bucket < end; ++bucket) total += size.buckets[bucket].*bytes;
  return total;
}

}  // namespace

size_t MemoryPlan::find(const Need& need) const {
  return std::ranges::find(request_.states, need, &StateSize::what) - request_.states.begin();
}

bool MemoryPlan::allows(const Need& need, const Phase& phase) const {
  if (need.state == State::kKvCache) return phase.uses(need);
  const size_t state = find(need);
  if (state == placements_.size() || request_.states[state].streamed) {
    return true;  // Not the runner's to move.
  }
  const std::vector<Phase>& phases = request_.phases;
  auto planned = std::ranges::find(phases, phase);
  if (planned == phases.end()) {
    planned = std::ranges::find_if(phases, [&](const Phase& other) {
      return std::ranges::all_of(phase.needs, [&](const Need& each) { return other.uses(each); });
    });
  }
  require(planned != phases.end(), "MemoryPlan: no planned phase has the needs of ", phase.name);
  return placements_[state].allowed[planned - phases.begin()];
}

size_t MemoryPlan::kept_buckets(const Need& need) const { return placements_.at(find(need)).kept; }

bool MemoryPlan::streams(const std::string& role) const {
  for (size_t state = 0; state < placements_.size(); ++state) {
    const StateSize& size = request_.states[state];
    if (size.what.role == role && size.streamed && placements_[state].kept < size.buckets.size()) {
      return true;
    }
  }
  return false;
}

int64_t MemoryPlan::device_bytes(size_t state, size_t phase) const {
  const StateSize& size = request_.states[state];
  const Placement& placement = placements_[state];
  const size_t present = size.streamed              ? placement.kept
                         : placement.allowed[phase] ? size.buckets.size()
                                                    : 0;
  return total_of(size, &StateSize::Bucket::device_bytes, 0, present);
}

int64_t MemoryPlan::host_bytes(size_t state) const {
  const StateSize& size = request_.states[state];
  const Placement& placement = placements_[state];
  if (!size.streamed && std::ranges::count(placement.allowed, false) == 0) return 0;
  return total_of(size, &StateSize::Bucket::store_bytes, size.streamed ? placement.kept : 0,
                  size.buckets.size());
}

int64_t MemoryPlan::host_bytes() const {
  int64_t bytes = 0;
  for (size_t state = 0; state < placements_.size(); ++state) bytes += host_bytes(state);
  return bytes;
}

int64_t MemoryPlan::kv_cache_bytes(size_t phase) const {
  return std::ranges::count(request_.phases[phase].needs, State::kKvCache, &Need::state) *
         request_.kv_cache_bytes[kv_cache_];
}

bool MemoryPlan::releases_workspace(const Phase& phase) const {
  const WorkspaceChoice& choice = request_.workspaces[workspace_];
  return releases_workspace_ && choice.rollout_bytes.value_or(choice.bytes) < choice.bytes &&
         std::ranges::count(phase.needs, State::kKvCache, &Need::state) > 0;
}

int64_t MemoryPlan::workspace_bytes(const Phase& phase) const {
  const WorkspaceChoice& choice = request_.workspaces[workspace_];
  return releases_workspace(phase) ? *choice.rollout_bytes : choice.bytes;
}

int64_t MemoryPlan::workspace_bytes(size_t phase) const {
  return workspace_bytes(request_.phases[phase]);
}

int64_t MemoryPlan::allocator_limit(const Phase& phase) const {
  return workspace_bytes(phase) + (request_.device_budget - device_peak_bytes());
}

int64_t MemoryPlan::window_bytes() const {
  return std::ranges::any_of(request_.phases,
                             [&](const Phase& phase) { return streams(phase.stepped_role); })
             ? request_.window_bytes
             : 0;
}

int64_t MemoryPlan::phase_bytes(size_t phase) const {
  int64_t bytes =
      request_.runtime_bytes + workspace_bytes(phase) + window_bytes() + kv_cache_bytes(phase);
  for (size_t state = 0; state < placements_.size(); ++state) bytes += device_bytes(state, phase);
  return bytes;
}

size_t MemoryPlan::largest_phase() const {
  std::vector<int64_t> bytes(request_.phases.size());
  for (size_t phase = 0; phase < bytes.size(); ++phase) bytes[phase] = phase_bytes(phase);
  return std::ranges::max_element(bytes) - bytes.begin();
}

bool MemoryPlan::changed_since_arrival(size_t state, size_t phase) const {
  for (size_t left = request_.phases.size(); left > 0 && placements_[state].allowed[phase];
       --left, phase = after(phase, -1)) {
    if (request_.phases[phase].stepped_role == request_.states[state].what.role) return true;
  }
  return false;
}

int64_t MemoryPlan::moved_bytes(size_t phase) const {
  int64_t bytes = 0;
  for (size_t state = 0; state < placements_.size(); ++state) {
    const StateSize& size = request_.states[state];
    const std::vector<bool>& allowed = placements_[state].allowed;
    if (size.streamed) {
      bytes += request_.phases[phase].stepped_role == size.what.role ? 2 * host_bytes(state) : 0;
    } else if (allowed[phase]) {
      bytes += !allowed[after(phase, -1)] ? host_bytes(state) : 0;
      bytes +=
          !allowed[after(phase)] && changed_since_arrival(state, phase) ? host_bytes(state) : 0;
    }
  }
  return bytes;
}

}  // namespace ebb
