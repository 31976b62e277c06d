#pragma once

#include "memory/backends.h"
#include "optim/layouts.h"

/// A fifth memory backend, made of Ebb's public headers alone.
namespace per_layer {

/// V3's buffers, with one bucket for each transformer layer, whatever its size.
class Layout : public ebb::BufferLayoutV3 {
 public:
  std::vector<ebb::BucketPlan> cut(const std::vector<ebb::Parameter*>& parameters,
                                   int64_t bucket_elements, int ranks) const override;
};

/// Keeps a whole copy of the weights on every rank's host, yet loads only a slice over each link.
class Manager : public ebb::BaseTrainerMemoryManager {
 public:
  explicit Manager(const ebb::TrainerMemoryInputs& inputs);

 private:
  void move_weights_out() override { weights_.offload(); }
  ebb::Event move_weights_in() override { return weights_.onload(); }

  void release_grad_buffers() override {
    for (const auto& bucket : model().buckets()) bucket->release_grads(engine());
  }

  void rebuild_grad_buffers() override {
    for (const auto& bucket : model().buckets()) bucket->rebuild_grads();
  }

  ebb::BucketizedFlatTensors weights_;
};

inline void register_backend() {
  ebb::register_memory_backend("v5", ebb::MemoryBackend::of<Layout, Manager>());
}

}  // namespace per_layer
