#pragma once

#include "memory/base_trainer_memory_manager.h"

namespace ebb {

/// For BufferLayoutV3. Trained weights lie in param buffers already, which move as they are: whole,
/// or under the distributed optimizer only this rank's shard. The other weights are packed.
class TrainerMemoryManagerV3 : public BaseTrainerMemoryManager {
 public:
  explicit TrainerMemoryManagerV3(const TrainerMemoryInputs& inputs);

 protected:
  using Filter = bool (*)(const Parameter&);

  /// Leaves the weights that `takes` rejects to a subclass.
  TrainerMemoryManagerV3(const TrainerMemoryInputs& inputs, Filter takes);

  /// Puts the weights that `takes` accepts, which all of `group` hold, into `weights`.
  void take_weights(BucketizedFlatTensors& weights, Filter takes, const Group& group) const;

  void move_weights_out() override { weights_.offload(); }
  Event move_weights_in() override { return weights_.onload(); }
  void release_grad_buffers() override;
  void rebuild_grad_buffers() override;

 private:
  BucketizedFlatTensors weights_;
};

}  // namespace ebb
