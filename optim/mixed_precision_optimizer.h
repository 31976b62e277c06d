#pragma once

#include <set>
#include <unordered_map>

#include "kernels/adamw.h"
#include "optim/distributed_data_parallel.h"
#include "optim/optimizer_options.h"
#include "optim/state_streamer.h"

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
    Tensor main_weights;  ///< It is undefined if the weights are fp32, and so need no copy.
    Tensor moments;       ///< The first moments, then the second.
  };

  struct Counters {
    int64_t steps_taken = 0;
    LossScaler::State loss_scale;
  };

  /// The state of a run of one parameter's elements. `main_weights` is undefined for fp32 weights.
  struct SlotState {
    const Parameter& parameter;
    Range elements;
    Tensor main_weights, exp_avg, exp_avg_sq;
  };

  virtual ~MixedPrecisionOptimizer() = default;
  MixedPrecisionOptimizer(const MixedPrecisionOptimizer&) = delete;
  MixedPrecisionOptimizer& operator=(const MixedPrecisionOptimizer&) = delete;

  /// What to multiply the loss by before the backward pass.
  double loss_scale() const { return scaler_ ? scaler_->scale() : 1; }

  /// Finishes the reduction, updates the weights and zeroes the gradients. All ranks call it.
  /// The first layers go first, and each weight's `written` says when it is done.
  StepResult step(double learning_rate);

  /// Call after writing weights. Weights that LibTorch wrote are also noticed at the next step.
  void reload_main_weights();

  Counters counters() const {
    return {steps_taken_, scaler_ ? scaler_->state() : LossScaler::State()};
  }

  /// The ranks of a bucket's group have each element once between them. The tensors may be
  /// offloaded.
  std::vector<SlotState> own_slots() const;

  /// Call after writing the weights. `fill` writes all the state that this rank holds.
  void restore(const Counters& counters, const std::function<void(const SlotState&)>& fill);

  /// With a streamer, state that is offloaded is no error: it passes through the device in pieces.
  void stream_through(StateStreamer* streamer) { streamer_ = streamer; }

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
  /// A run of a bucket, and its state on the device.
  struct Piece {
    const Bucket& bucket;
    Range range;
    Tensor main_weights, exp_avg, exp_avg_sq;

    /// The elements of one of those that stand for `part` of the bucket.
    Tensor part_of(const Tensor& flat, Range part) const {
      return flat.narrow(0, part.begin - range.begin, part.size());
    }

    void for_each_slot(Range within, const std::function<void(const SlotState&)>& visit) const;
  };

  void begin_pass(std::string_view operation, bool with_moments) const;
  void for_each_piece(const BucketState& state, bool with_moments,
                      const std::function<void(const Piece&)>& work) const;
  std::set<const Parameter*> rewritten_weights() const;
  static void copy_weights_to_main(const Piece& piece, const std::set<const Parameter*>& which);
  void update_all(AdamWStep step);
  void update(const Piece& piece, AdamWStep step) const;
  void remember_weights(const Bucket& bucket);
  double scaled_grad_norm() const;

  DistributedDataParallel& model_;
  OptimizerOptions options_;
  std::optional<LossScaler> scaler_;
  std::vector<BucketState> state_;
  std::unordered_map<const Parameter*, int64_t> weight_versions_;
  int64_t steps_taken_ = 0;
  StateStreamer* streamer_ = nullptr;
};

}  // namespace ebb
