#pragma once

#include "memory/trainer_memory_manager_v1.h"

namespace ebb {

/// For BufferLayoutV2. Its weights are as V1's, but its buckets reduce and count on their own.
class TrainerMemoryManagerV2 : public TrainerMemoryManagerV1 {
 public:
  using TrainerMemoryManagerV1::TrainerMemoryManagerV1;

 protected:
  void release_grad_buffers() override;
  void rebuild_grad_buffers() override;
};

}  // namespace ebb
