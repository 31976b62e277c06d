#pragma once

#include "algorithms/options.h"
#include "roles/trajectory_batch.h"

namespace ebb {

/// Fills the advantages, and with a critic's values the returns. `rewards` is a column.
///
/// Tokens outside the loss mask are skipped: they get no advantage, are not discounted over, and do
/// not count when a minibatch is whitened. A response that is masked whole still counts in its
/// group's baseline, with its entry of `batch.scores`.
void estimate_advantages(TrajectoryBatch& batch, const Tensor& rewards,
                         const std::vector<Range>& minibatches, const AlgorithmOptions& options);

}  // namespace ebb
