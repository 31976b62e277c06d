#pragma once

#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "memory/layer_streaming.h"
#include "memory/state.h"

namespace ebb {

/// One rank's share of some state.
struct StateSize {
  struct Bucket {
    int64_t device_bytes = 0;
    int64_t store_bytes = 0;  ///< Its size on the host. It is 0 for state that is dropped.
  };

  Need what;
  std::vector<Bucket> buckets;
  /// Whether it leaves the device when no phase needs it. Unset, the planner decides.
  std::optional<bool> offloaded;
  /// No phase needs it whole: what is offloaded passes through the window, in the role's step.
  bool streamed = false;
  /// Further bytes that are always in a store, such as the gradients that are streamed by layer.
  int64_t always_stored_bytes = 0;
};

/// One way to run the passes over a model.
struct WorkspaceChoice {
  int64_t bytes = 0;    ///< LibTorch's allocator keeps them, from phase to phase.
  double slowdown = 1;  ///< Its time over that of the fastest way there could be.
  /// What is enough in phases with a KV cache, if the allocator gives its memory back before them.
  std::optional<int64_t> rollout_bytes;
};

struct PlanRequest {
  std::vector<StateSize> states;  ///< All the states but the KV cache.
  std::vector<Phase> phases;      ///< Each phase of a step, once. They repeat in a cycle.
  /// The choices that are open, each list from the smallest to the largest and fastest.
  std::vector<WorkspaceChoice> workspaces = {{}};
  std::vector<int64_t> kv_cache_bytes = {0};
  int64_t window_bytes = 0;
  int64_t runtime_bytes = 0;  ///< The CUDA context and the libraries.
  bool overlap = true;        ///< State may come early and leave late, beside other phases.
  int64_t device_budget = std::numeric_limits<int64_t>::max();
  int64_t host_budget = std::numeric_limits<int64_t>::max();

  /// The roles that stream their layers. `states` has their windows.
  std::map<std::string, LayerStreaming> streaming;
  int64_t activation_store_bytes = 0;  ///< For the activations that go to the host.
  /// A streamed step that a rollout waits for updates the weights first, and the moments beside the
  /// rollout. The grad buffers stay until then.
  bool defers_write_back = false;
  int64_t disk_budget = 0;         ///< For the stores that the host has no room for.
  int64_t disk_staging_bytes = 0;  ///< The host memory that using the disk takes.
};

/// Decides which state is on the device in each phase. It works from sizes alone.
///
/// It starts from the least device memory that the host budget allows, and spends the rest where
/// that saves the most time. The start is the best of a set that no budget changes, so a larger
/// budget never turns a fit into a refusal.
class MemoryPlan {
 public:
  explicit MemoryPlan(PlanRequest request);

  /// Whether the plan is within its budgets. If it is not, it is the smallest plan there is.
  bool fits() const {
    return device_peak_bytes() <= request_.device_budget && host_bytes() <= request_.host_budget &&
           disk_bytes() <= request_.disk_budget;
  }

  /// The phase with a role's layer window in place of what that role streams.
  Phase with_windows(const Phase& phase) const;

  LayerStreaming layer_streaming(const std::string& role) const;

  /// Whether this role's step writes its moments back beside the next rollout.
  bool defers_write_back(const std::string& role) const;

  /// How many of the state's last buckets have their stores on the disk. Of state that is not
  /// streamed through the optimizer's window, that is all or none.
  size_t buckets_on_disk(const Need& need) const;
  bool uses_disk() const;

  /// Whether the state may be on the device during the phase. A phase that was not planned is
  /// treated as the first planned phase whose needs cover its own.
  bool allows(const Need& need, const Phase& phase) const;

  /// Of streamed state, how many of the first buckets stay on the device.
  size_t kept_buckets(const Need& need) const;

  /// Whether any of this role's state passes through the window.
  bool streams(const std::string& role) const;

  /// Whether LibTorch's allocator gives its memory back before the phase, to make room for the KV
  /// cache. That takes time, so it is planned only where the room is needed.
  bool releases_workspace(const Phase& phase) const;

  /// What the allocator may hold in the phase: its planned share, and what the plan leaves over.
  int64_t allocator_limit(const Phase& phase) const;

  size_t workspace() const { return workspace_; }
  size_t kv_cache() const { return kv_cache_; }

  /// These take indices into the request's states and phases.
  int64_t device_bytes(size_t state, size_t phase) const;
  int64_t host_bytes(size_t state) const { return stored_bytes(state) - disk_bytes(state); }
  int64_t disk_bytes(size_t state) const;
  bool may_be_present(size_t state, size_t phase) const {
    return placements_[state].allowed[phase];
  }

  int64_t kv_cache_bytes(size_t phase) const;
  int64_t workspace_bytes(size_t phase) const;
  int64_t window_bytes() const;
  int64_t phase_bytes(size_t phase) const;

  /// The bytes copied for the sake of a phase, in both directions, in a step with one update.
  int64_t moved_bytes(size_t phase) const;

  /// Adds what streaming by layer moves, by the name of the phase, which depends on the workspace.
  void set_streamed_bytes(std::map<std::string, int64_t> bytes) {
    streamed_bytes_ = std::move(bytes);
  }

  size_t largest_phase() const;
  int64_t device_peak_bytes() const { return phase_bytes(largest_phase()); }
  int64_t host_bytes() const;
  int64_t disk_bytes() const;

  const PlanRequest& request() const { return request_; }

 private:
  /// What has been decided for one state.
  struct Placement {
    std::vector<bool> allowed;  ///< For each phase, whether the state may be on the device.
    size_t kept = 0;
    size_t on_disk = 0;
  };

  /// Keeps the change only if the device budget still holds.
  template <typename Change>
  bool attempt(const Change& change);

  void choose();
  void hold_grads_through_rollouts();
  void meet_host_budget();
  void spill_to_disk();
  bool stores_fit();
  void raise_workspace(double enough_slowdown);
  void raise_kv_cache(int64_t enough_bytes);
  void overlap_steps(int long_phases, bool into_next_use);
  void overlap_weights(int direction);
  void keep_streamed_buckets();
  void fill_gaps(State kind);

  void keep_always(size_t state);
  int64_t stored_bytes(size_t state) const;
  bool has_running_step(size_t phase) const;
  bool may_extend(size_t state, size_t phase) const;
  bool changed_since_arrival(size_t state, size_t phase) const;
  size_t after(size_t phase, int direction = 1) const;
  int64_t workspace_bytes(const Phase& phase) const;
  size_t find(const Need& need) const;

  PlanRequest request_;
  std::vector<std::vector<StateSize::Bucket>> sums_;  // By state, the sums of its first buckets.
  std::vector<Placement> placements_;
  std::map<std::string, int64_t> streamed_bytes_;
  size_t workspace_ = 0;
  size_t kv_cache_ = 0;
  bool releases_workspace_ = true;
};

}  // namespace ebb
