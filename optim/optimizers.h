#pragma once

#include "optim/mixed_precision_optimizer.h"

namespace ebb {

/// Gradients are all-reduced, and each rank holds all the main weights and moments.
class Float16OptimizerWithFloat16Params : public MixedPrecisionOptimizer {
 public:
  explicit Float16OptimizerWithFloat16Params(DistributedDataParallel& model,
                                             OptimizerOptions options = {});

 private:
  Collective share_weights(const Bucket& /*bucket*/) const override { return {}; }
};

/// Gradients are reduce-scattered. Each rank steps its slice of each bucket, whatever parameters
/// that cuts through, and the weights are all-gathered.
class DistributedOptimizer : public MixedPrecisionOptimizer {
 public:
  explicit DistributedOptimizer(DistributedDataParallel& model, OptimizerOptions options = {});

 private:
  Collective share_weights(const Bucket& bucket) const override;
};

/// The optimizer that suits the way in which `model` reduces its gradients.
std::unique_ptr<MixedPrecisionOptimizer> create_optimizer(DistributedDataParallel& model,
                                                          OptimizerOptions options = {});

}  // namespace ebb
