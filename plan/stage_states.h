#pragma once

#include "roles/footprint.h"

namespace ebb::detail {

/// The states of one pipeline stage as the memory planner takes them: each with its size, and with
/// what the job has decided about offloading it.
class StageStates {
 public:
  /// If the device is the host, nothing is offloaded unless the job says so.
  StageStates(const MemoryJob& memory, bool device_is_host);

  /// `switches` are a model's own offload settings, which override `memory.offload`.
  void add(const Footprint& footprint, const std::map<State, bool>& switches);

  const std::vector<StateSize>& states() const { return states_; }
  const std::map<std::string, LayerTraffic>& traffic() const { return traffic_; }

  /// The size of the pieces in which optimizer state is streamed. About a hundred pieces to a step
  /// keep PCIe busy, and fit into the device's queue at once.
  int64_t window_piece_elements() const;

 private:
  std::optional<bool> offloaded_;
  bool streams_optimizer_;
  std::vector<StateSize> states_;
  std::map<std::string, LayerTraffic> traffic_;  // By role.
  int64_t largest_bucket_ = 1;
  int64_t largest_optimizer_ = 1;
};

}  // namespace ebb::detail
