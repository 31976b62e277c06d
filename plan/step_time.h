#pragma once

#include "plan/compute_time.h"
#include "plan/microbatch_planner.h"

namespace ebb::detail {

/// Estimates the time of a step on one rank: its compute, and the copies that compute cannot hide.
class StepTime {
 public:
  using Traffic = std::map<std::string, LayerTraffic>;

  /// What streaming adds to the passes over a step's batch.
  struct StreamingCost {
    double seconds = 0;
    double weight_bytes = 0, grad_bytes = 0, activation_bytes = 0;

    double bytes() const { return weight_bytes + grad_bytes + activation_bytes; }
  };

  /// The roles must outlive this.
  StepTime(Roles& roles, const Workload& workload);

  /// What streaming adds to the choice's `slowdown`.
  double streaming_slowdown(const PassChoice& choice, const Traffic& traffic,
                            bool prefetches) const;

  /// The bytes that streaming by layer moves, by the name of the phase.
  std::map<std::string, int64_t> streamed_bytes(const MemoryPlan& plan, const PassChoice& choice,
                                                const RunSizes& sizes,
                                                const Traffic& traffic) const;

  /// `choice.slowdown` must include `streaming_slowdown`.
  double seconds(const MemoryPlan& plan, const PassChoice& choice, const RunSizes& sizes,
                 const Traffic& traffic) const;

  /// The step's compute alone, if its training passes have this slowdown.
  double compute_seconds(const std::vector<Phase>& phases, double slowdown,
                         const RunSizes& sizes) const;

  const ComputeTime& compute() const { return compute_; }

 private:
  struct RoleSeconds {
    double forward = 0, training = 0;
  };

  StreamingCost training_cost(const std::string& role, const PassChoice& choice,
                              const LayerTraffic& traffic, bool prefetches) const;
  StreamingCost phase_cost(const MemoryPlan& plan, const Phase& phase, const PassChoice& choice,
                           const RunSizes& sizes, const Traffic& traffic) const;
  double phase_seconds(const Phase& phase, double slowdown, const RunSizes& sizes) const;
  double arrival_wait(const MemoryPlan& plan, size_t phase,
                      const std::vector<double>& seconds) const;
  double prefetch_seconds(const std::string& role, const PassChoice& choice) const;
  double step_wait(const MemoryPlan& plan, size_t phase, const std::vector<double>& seconds,
                   const LayerTraffic& traffic, const PassChoice& choice) const;
  double updates() const { return static_cast<double>(workload_.epochs * workload_.minibatches); }

  Workload workload_;
  ComputeTime compute_;
  std::map<std::string, RoleSeconds> roles_;
};

}  // namespace ebb::detail
