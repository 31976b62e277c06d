#pragma once

#include "roles/role.h"

namespace ebb {

/// The loss that spreads tokens over experts: the mean over layers of E * sum_e f_e * P_e, where
/// f_e is the share of the minibatch's tokens that choose e, and P_e is e's mean probability.
///
/// f_e depends on all microbatches and ranks, so a pass without gradients measures it first.
class ExpertBalance {
 public:
  ExpertBalance(Role& role, const TrajectoryBatch& batch, Range minibatch);

  double loss() const { return loss_; }

  /// Adds the gradient of `weight` times the loss to a training pass.
  Role::WatchOf gradient(double weight) const;

 private:
  Tensor slopes_;  // [layers, experts]: the derivative of the loss by one token's probability.
  double loss_;
};

}  // namespace ebb
