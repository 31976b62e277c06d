#include "memory/inference_memory_manager.h"

#include "core/error.h"

namespace ebb {

InferenceMemoryManager::InferenceMemoryManager(ParameterSet& parameters, double bucket_size_mb,
                                               CopyEngine& engine, const Group& shard_group)
    : parameters_(parameters), engine_(engine), weights_(engine) {
  std::vector<Tensor> weights;
  for (const Parameter& parameter : parameters) {
    require(!parameter.main_grad.defined(), "InferenceMemoryManager: ", parameter.name,
            " is inside a DDP wrapper; use create_trainer_memory_manager");
    weights.push_back(parameter.weight);
  }
  weights_.pack(weights, bucket_size_mb, {.shard_group = shard_group});
}

std::set<const Region*> InferenceMemoryManager::regions(State state) const {
  return state == State::kWeights ? weight_regions(parameters_) : std::set<const Region*>();
}

void InferenceMemoryManager::move_out(State state) {
  if (state == State::kWeights) weights_.offload();
}

void InferenceMemoryManager::move_in(State state) {
  if (state == State::kWeights) engine_.compute().wait(weights_.onload());
}

}  // namespace ebb
