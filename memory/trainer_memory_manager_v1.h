#pragma once

#include "memory/base_trainer_memory_manager.h"

namespace ebb {

/// For BufferLayoutV1, whose weights are separate tensors.
class TrainerMemoryManagerV1 : public BaseTrainerMemoryManager {
 public:
  /// Packs the weights, which moves them: construct it before any graph is captured.
  explicit TrainerMemoryManagerV1(const TrainerMemoryInputs& inputs);

 protected:
  void move_weights_out() override { weights_.offload(); }
  Event move_weights_in() override { return weights_.onload(); }
  void release_grad_buffers() override;
  void rebuild_grad_buffers() override;

 private:
  BucketizedFlatTensors weights_;
};

}  // namespace ebb
