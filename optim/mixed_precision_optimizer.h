#pragma once

#include <set>
#include <unordered_map>

#include "kernels/adamw.h"
#include "optim/distributed_data_parallel.h"
#include "optim/optimizer_options.h"
#include "optim/state_piece.h"

namespace ebb {

struct StepResult {
  double grad_norm = 0;  ///< Unscaled, and before clipping.
  bool skipped = false;  ///< A gradient on some rank was not finite, so no rank stepped.
};

/// AdamW on fp32 main weights, bucket by bucket. Subclasses say what part of a bucket is this
/// rank's, and how the others' parts arrive.
class MixedPrecisionOptimizer {
 public:
  /// This rank's state for one bucket. The tensors are flat, and each fills a region. They are fp32
  /// unless the options ask for remainders or for smaller moments.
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

  /// The state of a run of one parameter's elements, in fp32. `main_weights` is undefined for fp32
  /// weights.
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
  /// offloaded. State that is not stored in fp32 is converted into copies on the host.
  std::vector<SlotState> own_slots() const;

  /// Call after writing the weights. `fill` writes all the state that this rank holds.
  void restore(const Counters& counters, const std::function<void(const SlotState&)>& fill);

  /// The same two, with the state as it is stored.
  std::vector<detail::StoredSlot> stored_slots() const;
  void restore_stored(const Counters& counters, const detail::StatePieces::Visit& fill);

  /// With this, a step first passes over offloaded moments only to update the weights, which leaves
  /// PCIe to one direction. A second pass updates the moments, beside the work that follows.
  void defer_write_back(bool defers) { defers_write_back_ = defers; }

  /// The point at which the last step has updated every weight.
  const Event& weights_updated() const { return weights_updated_; }

  /// With a streamer, state that is offloaded is no error: it passes through the device in pieces.
  void stream_through(StateStreamer* streamer) { streamer_ = streamer; }
  StateStreamer* streamer() const { return streamer_; }

  /// The parts of the moments that the next step will ask its streamer for, in that order.
  std::vector<Tensor> offloaded_moments() const;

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
  using Access = detail::StateAccess;

  void begin_pass(std::string_view operation, bool with_moments) const;
  int64_t piece_limit(const BucketState& state) const;
  void for_each_slot(const BucketState& state, Access access,
                     const detail::StatePieces::Visit& visit, int64_t most = INT64_MAX) const;
  void restore_slots(const Counters& counters, Access::Use weights,
                     const detail::StatePieces::Visit& fill);
  std::set<const Parameter*> rewritten_weights() const;
  bool defers_write_back(const BucketState& state) const;
  void update_weights(AdamWStep step);
  void update_deferred_moments(AdamWStep step) const;
  void update(const detail::StoredSlot& slot, AdamWStep step) const;
  Collective start_gather(const Bucket& bucket) const;
  Tensor squared_grad_norm(const Tensor& grads) const;
  void remember_weights(const Bucket& bucket);
  double scaled_grad_norm() const;

  DistributedDataParallel& model_;
  OptimizerOptions options_;
  std::optional<LossScaler> scaler_;
  std::vector<BucketState> state_;
  std::unordered_map<const Parameter*, int64_t> weight_versions_;
  int64_t steps_taken_ = 0;
  StateStreamer* streamer_ = nullptr;
  bool defers_write_back_ = false;
  Event weights_updated_;
};

}  // namespace ebb
