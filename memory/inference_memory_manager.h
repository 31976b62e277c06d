#pragma once

#include <map>

#include "memory/bucketized_flat_tensors.h"
#include "memory/layer_streaming.h"
#include "memory/memory_manager.h"

namespace ebb {

/// Moves the weights of a model that is not trained. They are copied to the host only once.
class InferenceMemoryManager : public MemoryManager {
 public:
  /// Packs the weights, so construct it before any graph is captured. With a `shard_group`, each
  /// rank stores 1/d of them. A model inside a DDP wrapper is refused. The weights in `sources`
  /// must be placeholders. They get no buffer, and can only be streamed from the stores that it
  /// gives.
  InferenceMemoryManager(ParameterSet& parameters, double bucket_size_mb, CopyEngine& engine,
                         const Group& shard_group = {},
                         std::map<const Parameter*, Tensor> sources = {});

  void offload_weights() { offload(State::kWeights); }
  void onload_weights() { onload(State::kWeights); }

  /// Offloads the weights. From now on they pass through the device layer by layer, whenever the
  /// layer window is there and they are not.
  void stream_layers(std::vector<std::vector<Parameter*>> layers, const LayerStreaming& streaming);

  std::set<const Region*> regions(State state) const override;

 private:
  void move_out(State state) override;
  void move_in(State state) override;

  const ParameterSet& parameters_;
  CopyEngine& engine_;
  BucketizedFlatTensors weights_;
  std::map<const Parameter*, Tensor> sources_;
};

}  // namespace ebb
