#pragma once

#include <unordered_map>

#include "kernels/adamw.h"
#include "optim/distributed_data_parallel.h"
#include "optim/optimizer_options.h"

namespace ebb {

struct StepResult {
  double grad_norm = 0;  ///< Unscaled, and before clipping.
  bool skipped = false;  ///< A gradient on some rank was not finite, so no rank stepped.
};

/// AdamW on fp32 main weights, bucket by bucket. Subclasses say what part of a bucket is this
/// rank's, and how the others' parts arrive.
class MixedPrecisionOptimizer {
 public:
  /// This rank's state for one bucket. The tensors are flat fp32, and each fills a region.
  struct BucketState {
    const Bucket* bucket;
    Range owned;
    Tensor main_weights;  ///< Undefined if all the weights are fp32, and so their own.
    Tensor moments;       ///< The first moments, then the second.
  };

  virtual ~MixedPrecisionOptimizer() = default;
  MixedPrecisionOptimizer(const MixedPrecisionOptimizer&) = delete;
  MixedPrecisionOptimizer& operator=(const MixedPrecisionOptimizer&) = delete;

  /// What to multiply the loss by before the backward pass.
  double loss_scale() const { return scaler_ ? scaler_->scale() : 1; }

  /// Finishes the reduction, updates the weights and zeroes the gradients. All ranks call it.
  StepResult step(double learning_rate);

  /// Call after writing weights. Weights that LibTorch wrote are also noticed at the next step.
  void reload_main_weights();

  /// The steps that were not skipped.
  int64_t steps_taken() const { return steps_taken_; }

  const std::vector<BucketState>& state() const { return state_; }
  DistributedDataParallel& model() const { return model_; }

 protected:
  using OwnedPart = Range (*)(const Bucket&);

  MixedPrecisionOptimizer(DistributedDataParallel& model, OptimizerOptions options,
                          OwnedPart owned_part);

  /// Starts to fetch the bucket's weights that other ranks updated.
  virtual Collective share_weights(const Bucket& bucket) const = 0;

 private:
  void require_state(std::string_view operation) const;
  void copy_weights_to_main(bool only_rewritten);
  void remember_weights();
  double scaled_grad_norm() const;
  void update(const BucketState& state, AdamWStep step) const;

  DistributedDataParallel& model_;
  OptimizerOptions options_;
  std::optional<LossScaler> scaler_;
  std::vector<BucketState> state_;
  std::unordered_map<const Parameter*, int64_t> weight_versions_;
  int64_t steps_taken_ = 0;
};

}  // namespace ebb
