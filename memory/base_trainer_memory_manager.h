#pragma once

#include "memory/bucketized_flat_tensors.h"
#include "memory/layer_streaming.h"
#include "memory/memory_manager.h"
#include "memory/state_window.h"
#include "optim/mixed_precision_optimizer.h"

namespace ebb {

/// What a trainer's memory manager is built from. The references must outlive it.
struct TrainerMemoryInputs {
  DistributedDataParallel& model;
  MixedPrecisionOptimizer& optimizer;
  bool use_distributed_optimizer;
  bool accumulate_allreduce_grads_in_fp32;
  at::ScalarType params_dtype;
  double bucket_size_mb;  ///< For the weights that the manager packs itself. 0 is no limit.
  CopyEngine& engine;
};

/// Moves a trained model's state. The optimizer's is the same under every layout, and is moved
/// here; weights and grad buffers are moved by a subclass that knows the layout.
class BaseTrainerMemoryManager : public MemoryManager {
 public:
  void offload_weights() { offload(State::kWeights); }
  void onload_weights() { onload(State::kWeights); }

  /// An error while there are gradients that no step has used.
  void free_grad_buffers() { offload(State::kGradBuffers); }
  /// The same, but the gradients go to the host, and so it may come in the middle of a step.
  void offload_grad_buffers();
  /// Freed ones come back zeroed, and offloaded ones as they were.
  void build_grad_buffers() { onload(State::kGradBuffers); }

  void offload_main_weights() { offload(State::kMainWeights); }
  void onload_main_weights() { onload(State::kMainWeights); }

  void offload_optimizer_states() { offload(State::kOptimizerStates); }
  void onload_optimizer_states() { onload(State::kOptimizerStates); }

  /// From now on a step does not need main weights or optimizer states on the device: what is
  /// offloaded passes through `window`, which must outlive this manager. Of each kind, the first
  /// `kept` buckets come to the device now and never leave, and the others leave now.
  void stream_optimizer_state(StateWindow& window, size_t kept_main_weights,
                              size_t kept_optimizer_states);

  /// From now on weights, gradients or both pass through the device layer by layer, whenever the
  /// layer window is there and they are not. The DDP wrapper must have the same
  /// `kept_grad_buckets`, and `stream_optimizer_state` must have been called.
  void stream_layers(std::vector<std::vector<Parameter*>> layers, const LayerStreaming& streaming);

  /// Puts the stores of the last `buckets` of the main weights, the optimizer states or the grad
  /// buffers on the copy engine's disk. Call it before they first leave.
  void store_on_disk(State state, size_t buckets);

  std::set<const Region*> regions(State state) const final;

  ~BaseTrainerMemoryManager() override;

 protected:
  /// Refuses inputs that do not agree with each other.
  explicit BaseTrainerMemoryManager(const TrainerMemoryInputs& inputs);

  /// All weights must leave: frozen ones and derived tables too.
  virtual void move_weights_out() = 0;
  /// Compute waits for the event.
  virtual Event move_weights_in() = 0;
  virtual void release_grad_buffers() = 0;
  virtual void rebuild_grad_buffers() = 0;

  /// Under the distributed optimizer a rank stores only its shard of the weights that `group`
  /// holds.
  StoreOptions weight_store(const Group& group) const;

  DistributedDataParallel& model() const { return inputs_.model; }
  CopyEngine& engine() const { return inputs_.engine; }
  double bucket_size_mb() const { return inputs_.bucket_size_mb; }

 private:
  void move_out(State state) final;
  void move_in(State state) final;

  TrainerMemoryInputs inputs_;
  BucketizedFlatTensors main_weights_;
  BucketizedFlatTensors optimizer_states_;
  BucketizedFlatTensors grads_;
  std::vector<Tensor> grad_views_;
  bool keeps_grads_ = false;
  StateWindow* window_ = nullptr;
  std::vector<const Region*>
      streamed_regions_;  // Of weights and gradients, which `window_` serves.
  size_t kept_main_weights_ = 0;
  size_t kept_optimizer_states_ = 0;
};

}  // namespace ebb
