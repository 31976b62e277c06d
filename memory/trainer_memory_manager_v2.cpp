#include "memory/trainer_memory_manager_v2.h"

namespace ebb {

void TrainerMemoryManagerV2::release_grad_buffers() {
  for (const auto& bucket : model().buckets()) bucket->release_grads(engine());
}

void TrainerMemoryManagerV2::rebuild_grad_buffers() {
  for (const auto& bucket : model().buckets()) bucket->rebuild_grads();
}

}  // namespace ebb
