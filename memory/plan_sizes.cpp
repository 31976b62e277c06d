// What a plan adds up to. planner.cpp has how it is chosen.
#include <algorithm>

#include "core/error.h"
#include "memory/planner.h"
#include "memory/write_back_phases.h"

namespace ebb {

size_t MemoryPlan::find(const Need& need) const {
  return std::ranges::find(request_.states, need, &StateSize::what) - request_.states.begin();
}

LayerStreaming MemoryPlan::layer_streaming(const std::string& role) const {
  const auto found = request_.streaming.find(role);
  return found != request_.streaming.end() ? found->second : LayerStreaming();
}

Phase MemoryPlan::with_windows(const Phase& phase) const {
  const bool decodes = std::ranges::any_of(phase.needs, [](const Need& need) {
    return need.state == State::kKvCache || need.state == State::kInferenceCopy;
  });
  Phase changed = phase;
  changed.needs.clear();
  for (const Need& need : phase.needs) {
    const LayerStreaming streaming = layer_streaming(need.role);
    const bool replaced = need.state == State::kWeights && streaming.weights && !decodes;
    if (!replaced) changed.needs.push_back(need);
    const Need window{need.role, State::kLayerWindow};
    const bool needs_window = replaced || (need.state == State::kGradBuffers && streaming.any());
    if (needs_window && !changed.uses(window) && !phase.uses(window))
      changed.needs.push_back(window);
  }
  return changed;
}

bool MemoryPlan::defers_write_back(const std::string& role) const {
  if (!request_.defers_write_back || !streams(role)) return false;
  const std::vector<Phase>& phases = request_.phases;
  const auto step = std::ranges::find(phases, role, &Phase::stepped_role);
  const std::vector<size_t> beside = step == phases.end()
                                         ? std::vector<size_t>()
                                         : detail::write_back_phases(phases, step - phases.begin());
  return !beside.empty() && kv_cache_bytes(beside.back()) > 0;
}

size_t MemoryPlan::buckets_on_disk(const Need& need) const {
  const size_t state = find(need);
  return state < placements_.size() ? placements_[state].on_disk : 0;
}

bool MemoryPlan::uses_disk() const {
  return std::ranges::any_of(placements_, [](const Placement& each) { return each.on_disk > 0; }) ||
         std::ranges::any_of(request_.streaming,
                             [](const auto& role) { return role.second.from_files; });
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
    const bool offloaded = size.streamed && placements_[state].kept < size.buckets.size();
    if ((offloaded || size.what.state == State::kLayerWindow) && size.what.role == role)
      return true;
  }
  return false;
}

int64_t MemoryPlan::device_bytes(size_t state, size_t phase) const {
  const StateSize& size = request_.states[state];
  const Placement& placement = placements_[state];
  const size_t present = size.streamed              ? placement.kept
                         : placement.allowed[phase] ? size.buckets.size()
                                                    : 0;
  return sums_[state][present].device_bytes;
}

int64_t MemoryPlan::stored_bytes(size_t state) const {
  const StateSize& size = request_.states[state];
  const Placement& placement = placements_[state];
  const bool stays =
      !size.streamed && std::ranges::find(placement.allowed, false) == placement.allowed.end();
  const size_t first = stays ? size.buckets.size() : size.streamed ? placement.kept : 0;
  return size.always_stored_bytes + sums_[state].back().store_bytes -
         sums_[state][first].store_bytes;
}

int64_t MemoryPlan::disk_bytes(size_t state) const {
  const size_t buckets = placements_[state].on_disk;
  if (buckets == 0) return 0;
  if (!request_.states[state].streamed) return stored_bytes(state);
  return sums_[state].back().store_bytes -
         sums_[state].rbegin()[static_cast<ptrdiff_t>(buckets)].store_bytes;
}

int64_t MemoryPlan::host_bytes() const {
  int64_t bytes = request_.activation_store_bytes + (uses_disk() ? request_.disk_staging_bytes : 0);
  for (size_t state = 0; state < placements_.size(); ++state) bytes += host_bytes(state);
  return bytes;
}

int64_t MemoryPlan::disk_bytes() const {
  int64_t bytes = 0;
  for (size_t state = 0; state < placements_.size(); ++state) bytes += disk_bytes(state);
  return bytes;
}

int64_t MemoryPlan::kv_cache_bytes(size_t phase) const {
  return std::ranges::count(request_.phases[phase].needs, State::kKvCache, &Need::state) *
         request_.kv_cache_bytes[kv_cache_];
}

bool MemoryPlan::releases_workspace(const Phase& phase) const {
  const WorkspaceChoice& choice = request_.workspaces[workspace_];
  // With a deferred write-back, the gradients stay through the gather, and need the workspace's
  // room.
  const bool is_tight =
      detail::needs_any(phase, State::kKvCache) ||
      (request_.defers_write_back && detail::needs_any(phase, State::kInferenceCopy));
  return releases_workspace_ && choice.rollout_bytes.value_or(choice.bytes) < choice.bytes &&
         is_tight;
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
                             [&](const Phase& phase) {
                               return !phase.stepped_role.empty() && streams(phase.stepped_role);
                             })
             ? request_.window_bytes
             : 0;
}

int64_t MemoryPlan::phase_bytes(size_t phase) const {
  int64_t bytes =
      request_.runtime_bytes + workspace_bytes(phase) + window_bytes() + kv_cache_bytes(phase);
  for (size_t state = 0; state < placements_.size(); ++state) bytes += device_bytes(state, phase);
  return bytes;
}

/// Of equal phases it prefers an update, whose activations the others only keep reserved.
size_t MemoryPlan::largest_phase() const {
  std::vector<std::pair<int64_t, bool>> ranks(request_.phases.size());
  for (size_t phase = 0; phase < ranks.size(); ++phase) {
    const std::vector<Need>& needs = request_.phases[phase].needs;
    ranks[phase] = {phase_bytes(phase),
                    std::ranges::count(needs, State::kGradBuffers, &Need::state) > 0};
  }
  return std::ranges::max_element(ranks) - ranks.begin();
}

bool MemoryPlan::changed_since_arrival(size_t state, size_t phase) const {
  for (size_t left = request_.phases.size(); left > 0 && placements_[state].allowed[phase];
       --left, phase = after(phase, -1)) {
    if (request_.phases[phase].stepped_role == request_.states[state].what.role) return true;
  }
  return false;
}

int64_t MemoryPlan::moved_bytes(size_t phase) const {
  const auto streamed = streamed_bytes_.find(request_.phases[phase].name);
  int64_t bytes = streamed != streamed_bytes_.end() ? streamed->second : 0;
  for (size_t state = 0; state < placements_.size(); ++state) {
    const StateSize& size = request_.states[state];
    const std::vector<bool>& allowed = placements_[state].allowed;
    const int64_t stored = stored_bytes(state) - size.always_stored_bytes;
    if (size.streamed && request_.phases[phase].stepped_role == size.what.role) {
      const bool twice =
          size.what.state == State::kOptimizerStates && defers_write_back(size.what.role);
      bytes += (twice ? 3 : 2) * stored;
    } else if (!size.streamed && allowed[phase]) {
      bytes += !allowed[after(phase, -1)] ? stored : 0;
      bytes += !allowed[after(phase)] && changed_since_arrival(state, phase) ? stored : 0;
    }
  }
  return bytes;
}

}  // namespace ebb
