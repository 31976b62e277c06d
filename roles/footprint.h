#pragma once

#include "memory/planner.h"
#include "roles/role_context.h"

namespace ebb {

/// The memory that one kind of state takes on one rank.
struct StateFootprint {
  Need what;
  std::vector<StateSize::Bucket> buckets;
  /// The ranks that each keep a shard of the state on the host, and all-gather it when it comes
  /// back. They have to offload it at the same points, so they must follow one memory plan.
  Group shard_group;
};

/// The state that a role keeps between passes, on one rank.
struct Footprint {
  std::vector<StateFootprint> states;
  // Both count elements of this rank's optimizer shard, and size the window that streams it.
  int64_t largest_bucket_elements = 0;
  int64_t optimizer_elements = 0;
};

/// The bytes that a Region of this size takes on the device.
int64_t mapped_bytes(int64_t bytes, at::Device device);

/// An upper bound on the memory of a model's weights, since each memory manager pads its buckets in
/// its own way. The host copy is sharded over `sharing`.
StateFootprint weights_footprint(const std::string& role, const ParameterSet& parameters,
                                 const DataGroups& sharing, const RoleOptions& options);

}  // namespace ebb
