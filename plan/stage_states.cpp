#include "plan/stage_states.h"

namespace ebb::detail {

StageStates::StageStates(const MemoryJob& memory, bool device_is_host)
    : streams_optimizer_(memory.overlap) {
  if (memory.offload != MemoryJob::Offload::kAuto || device_is_host) {
    offloaded_ = memory.offload == MemoryJob::Offload::kAll;
  }
}

void StageStates::add(const Footprint& footprint, const std::map<State, bool>& switches) {
  for (const StateFootprint& each : footprint.states) {
    const State state = each.what.state;
    const bool of_optimizer = state == State::kMainWeights || state == State::kOptimizerStates;
    states_.push_back({each.what, each.buckets,
                       switches.contains(state) ? switches.at(state) : offloaded_,
                       of_optimizer && streams_optimizer_, each.always_stored_bytes});
  }
  if (!footprint.states.empty()) traffic_[footprint.states.front().what.role] = footprint.traffic;
  largest_bucket_ = std::max(largest_bucket_, footprint.largest_bucket_elements);
  largest_optimizer_ = std::max(largest_optimizer_, footprint.optimizer_elements);
}

int64_t StageStates::window_piece_elements() const {
  // A role that streams its layers is short of memory, and its step never runs in the background.
  const bool is_tight = std::ranges::any_of(traffic_, [](const auto& role) {
    return role.second.trained_weights > 0 || role.second.grads > 0;
  });
  // Smaller pieces leave more memory for activations, and take more launches.
  const int64_t most = is_tight ? 6 << 20 : 32 << 20;
  return std::min(largest_bucket_,
                  std::clamp<int64_t>(round_up(largest_optimizer_ / 144, 4096), 4096, most));
}

}  // namespace ebb::detail
