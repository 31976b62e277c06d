#include "optim/optimizers.h"

#include "core/error.h"

namespace ebb {

Float16OptimizerWithFloat16Params::Float16OptimizerWithFloat16Params(DistributedDataParallel& model,
                                                                     OptimizerOptions options)
    : MixedPrecisionOptimizer(model, options,
                              [](const Bucket& bucket) { return Range{0, bucket.capacity()}; }) {
  require(
      !model.options().use_distributed_optimizer,
      "Float16OptimizerWithFloat16Params: expected a DDP model without use_distributed_optimizer");
}

DistributedOptimizer::DistributedOptimizer(DistributedDataParallel& model, OptimizerOptions options)
    : MixedPrecisionOptimizer(model, options, [](const Bucket& bucket) { return bucket.shard(); }) {
  require(model.options().use_distributed_optimizer,
          "DistributedOptimizer: expected a DDP model with use_distributed_optimizer");
}

Collective DistributedOptimizer::share_weights(const Bucket& bucket) const {
  if (bucket.group().size() == 1) return {};
  return model().layout().gather_weights(bucket);
}

std::unique_ptr<MixedPrecisionOptimizer> create_optimizer(DistributedDataParallel& model,
                                                          OptimizerOptions options) {
  if (model.options().use_distributed_optimizer) {
    return std::make_unique<DistributedOptimizer>(model, options);
  }
  return std::make_unique<Float16OptimizerWithFloat16Params>(model, options);
}

}  // namespace ebb
