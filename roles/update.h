#pragma once

#include "roles/role.h"

namespace ebb {

/// What an update minimises.
struct Objective {
  /// Records a microbatch's share of the loss, and the values of each measure. It returns that
  /// share scaled for the backward pass.
  using Tally = std::function<Tensor(const Tensor& loss, const std::vector<Tensor>& measures)>;

  std::vector<std::string> measures;  ///< The names of further metrics to report.
  int64_t count = 1;                  ///< The sum of each measure is divided by this.
  /// Computes the loss from the hidden states before the targets, and returns what `tally` returns.
  std::function<Tensor(const Microbatch& microbatch, const Tensor& states, const Tally& tally)>
      loss;
};

/// One update of a role. Its two halves run in the role's two UpdatePhases.
class Update {
 public:
  Update(Role& role, Objective objective) : role_(role), objective_(std::move(objective)) {}

  /// Accumulates the gradient of the objective over a minibatch.
  void backward(const TrajectoryBatch& batch, Range minibatch, Metrics& metrics);

  /// Reports the loss and the measures, and steps the optimizer.
  void step(int64_t job_step, Metrics& metrics);

 private:
  Role& role_;
  Objective objective_;
  Tensor sums_;  // This rank's sums of the loss and of the measures, on the device.
  std::shared_ptr<detail::MomentPrefetch> prefetch_;
};

/// The loss of a whole batch, followed by the measures. It computes no gradient.
std::vector<double> measure(Role& role, const Objective& objective, const TrajectoryBatch& batch);

}  // namespace ebb
