#pragma once

#include "memory/planner.h"
#include "model/wrap_policy.h"
#include "roles/role_context.h"

namespace ebb {

/// The memory that one kind of state takes on one rank.
struct StateFootprint {
  Need what;
  std::vector<StateSize::Bucket> buckets;
  /// The ranks that each keep a shard of the state on the host, and all-gather it when it comes
  /// back. They have to offload it at the same points, so they must follow one memory plan.
  Group shard_group;
  int64_t always_stored_bytes = 0;  ///< See StateSize.
};

/// The bytes that a pass over a role's streamed layers moves in one direction.
struct LayerTraffic {
  int64_t weights = 0;
  int64_t trained_weights = 0;
  int64_t grads = 0;
  double grad_share = 0;  ///< The share of all gradients that is streamed.
  /// Those of the largest layer's weights and gradients. The window is too small to prefetch them.
  int64_t unhidden = 0;
};

/// The state that a role keeps between passes, on one rank.
struct Footprint {
  std::vector<StateFootprint> states;
  // Both count elements of this rank's optimizer shard, and size the window that streams it.
  int64_t largest_bucket_elements = 0;
  int64_t optimizer_elements = 0;
  LayerTraffic traffic;
};

/// The bytes that a Region of this size takes on the device.
int64_t mapped_bytes(int64_t bytes, at::Device device);

/// An upper bound on the memory of a model's weights, since each memory manager pads its buckets in
/// its own way. The host copy is sharded over `sharing`.
StateFootprint weights_footprint(const std::string& role, const ParameterSet& parameters,
                                 const DataGroups& sharing, const RoleOptions& options);

namespace detail {

/// Adds a role's layer window. `grad_bytes` gives the size of each gradient that is streamed, and
/// `collective_bytes` is the room for a bucket that has to be whole for a collective.
void add_layer_window(Footprint& footprint, const std::string& role, const UnitSequence& layers,
                      const LayerStreaming& streaming, at::Device device,
                      const std::map<const Parameter*, int64_t>& grad_bytes = {},
                      int64_t collective_bytes = 0);

}  // namespace detail
}  // namespace ebb
