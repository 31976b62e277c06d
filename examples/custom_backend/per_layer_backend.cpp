#include "per_layer_backend.h"

namespace per_layer {
namespace {

/// "layers.3" of "layers.3.mlp.up.weight", and "tokens" of "tokens.weight".
std::string layer_of(const ebb::Parameter& parameter) {
  const std::string& name = parameter.name;
  return name.substr(0, name.find('.', name.starts_with("layers.") ? name.find('.') + 1 : 0));
}

}  // namespace

std::vector<ebb::BucketPlan> Layout::cut(const std::vector<ebb::Parameter*>& parameters,
                                         int64_t /*bucket_elements*/, int ranks) const {
  std::vector<ebb::BucketPlan> buckets;
  for (auto first = parameters.begin(); first != parameters.end();) {
    const auto last = std::find_if(first, parameters.end(), [&](const ebb::Parameter* next) {
      return layer_of(*next) != layer_of(**first);
    });
    buckets.push_back(BufferLayoutV3::cut({first, last}, /*bucket_elements=*/0, ranks).front());
    first = last;
  }
  return buckets;
}

Manager::Manager(const ebb::TrainerMemoryInputs& inputs)
    : BaseTrainerMemoryManager(inputs), weights_(engine()) {
  const ebb::StoreOptions store{.shard_group = model().groups().dense, .keep_whole = true};
  for (const auto& bucket : model().buckets()) weights_.adopt(bucket->weights(), store);
  std::vector<ebb::Tensor> frozen;
  for (const ebb::Parameter& parameter : model().parameters()) {
    if (!parameter.traits.trainable) frozen.push_back(parameter.weight);
  }
  weights_.pack(frozen, bucket_size_mb(), store);
}

}  // namespace per_layer
