#include "memory/inference_memory_manager.h"

#include "core/error.h"
#include "memory/layer_window.h"

namespace ebb {

InferenceMemoryManager::InferenceMemoryManager(ParameterSet& parameters, double bucket_size_mb,
                                               CopyEngine& engine, const Group& shard_group,
                                               std::map<const Parameter*, Tensor> sources)
    : parameters_(parameters), engine_(engine), weights_(engine), sources_(std::move(sources)) {
  std::vector<Tensor> weights;
  for (const Parameter& parameter : parameters) {
    require(!parameter.main_grad.defined(), "InferenceMemoryManager: ", parameter.name,
            " is inside a DDP wrapper; use create_trainer_memory_manager");
    if (!sources_.contains(&parameter)) weights.push_back(parameter.weight);
  }
  weights_.pack(weights, bucket_size_mb, {.shard_group = shard_group});
}

void InferenceMemoryManager::stream_layers(UnitSequence layers, const LayerStreaming& streaming) {
  adopt_layer_window(
      std::make_shared<detail::LayerWindow>(std::move(layers), streaming, engine_, sources_),
      streaming.weights);
}

std::set<const Region*> InferenceMemoryManager::regions(State state) const {
  if (state == State::kLayerWindow) return layer_window_regions();
  return state == State::kWeights ? weight_regions(parameters_) : std::set<const Region*>();
}

void InferenceMemoryManager::move_out(State state) {
  if (state == State::kWeights) weights_.offload();
}

void InferenceMemoryManager::move_in(State state) {
  if (state == State::kWeights) engine_.compute().wait(weights_.onload());
}

}  // namespace ebb
