#pragma once

#include "memory/trainer_memory_manager_v3.h"

namespace ebb {

/// For BufferLayoutV4. Dense weights move as under V3. Experts, frozen ones too, move apart, and
/// are sharded over only the ranks that hold the same ones.
class TrainerMemoryManagerV4 : public TrainerMemoryManagerV3 {
 public:
  explicit TrainerMemoryManagerV4(const TrainerMemoryInputs& inputs);

 protected:
  void move_weights_out() override;
  Event move_weights_in() override;

 private:
  BucketizedFlatTensors experts_;
};

}  // namespace ebb
