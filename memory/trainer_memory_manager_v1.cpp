#include "memory/trainer_memory_manager_v1.h"

#include "core/error.h"

namespace ebb {

TrainerMemoryManagerV1::TrainerMemoryManagerV1(const TrainerMemoryInputs& inputs)
    : BaseTrainerMemoryManager(inputs), weights_(engine()) {
  for (const auto& bucket : model().buckets()) {
    require(!bucket->weight_region(),
            "memory managers V1 and V2 pack the weights themselves, but this model's lie in a "
            "param buffer");
  }
  std::vector<Tensor> weights;
  for (const Parameter& parameter : model().parameters()) weights.push_back(parameter.weight);
  weights_.pack(weights, bucket_size_mb(), weight_store(model().groups().dense));
}

void TrainerMemoryManagerV1::release_grad_buffers() {
  // The last step gathered the weights into these bytes, and their copy-out may still be queued.
  const Event copied_out = engine().compute().record();
  for (const auto& buffer : model().buckets()) engine().release(buffer->grad_region(), copied_out);
}

void TrainerMemoryManagerV1::rebuild_grad_buffers() {
  for (const auto& buffer : model().buckets()) {
    buffer->grad_region()->map();
    buffer->grads().zero_();
  }
}

}  // namespace ebb
