#include "memory/trainer_memory_manager_v3.h"

#include "core/error.h"

namespace ebb {

TrainerMemoryManagerV3::TrainerMemoryManagerV3(const TrainerMemoryInputs& inputs)
    : TrainerMemoryManagerV3(inputs, [](const Parameter&) { return true; }) {}

TrainerMemoryManagerV3::TrainerMemoryManagerV3(const TrainerMemoryInputs& inputs, Filter takes)
    : BaseTrainerMemoryManager(inputs), weights_(engine()) {
  take_weights(weights_, takes, model().groups().dense);
}

void TrainerMemoryManagerV3::take_weights(BucketizedFlatTensors& weights, Filter takes,
                                          const Group& group) const {
  std::vector<Tensor> frozen;
  for (const Parameter& parameter : model().parameters()) {
    if (takes(parameter) && !parameter.main_grad.defined()) frozen.push_back(parameter.weight);
  }
  weights.pack(frozen, bucket_size_mb(), weight_store(group));
  for (const auto& bucket : model().buckets()) {
    require(bucket->weight_region() != nullptr,
            "memory managers V3 and V4 move param buffers, but this model's layout has none");
    if (takes(*bucket->slots().front().parameter)) {
      weights.adopt(bucket->weights(), weight_store(bucket->group()));
    }
  }
}

void TrainerMemoryManagerV3::release_grad_buffers() {
  for (const auto& bucket : model().buckets()) bucket->release_grads(engine());
}

void TrainerMemoryManagerV3::rebuild_grad_buffers() {
  for (const auto& bucket : model().buckets()) bucket->rebuild_grads();
}

}  // namespace ebb
