#include "roles/footprint.h"

#include "memory/layer_window.h"

namespace ebb {

int64_t mapped_bytes(int64_t bytes, at::Device device) {
  constexpr int64_t kGpuPageBytes = 2 << 20;
  return device.is_cuda() ? round_up(bytes, kGpuPageBytes) : bytes;
}

StateFootprint weights_footprint(const std::string& role, const ParameterSet& parameters,
                                 const DataGroups& sharing, const RoleOptions& options) {
  int64_t bytes = 0;
  int64_t stored = 0;
  int64_t tensors = 0;
  for (const Parameter& parameter : parameters) {
    const int64_t own = round_up(parameter.weight.numel() * parameter.weight.element_size(),
                                 FlatTensors::kAlignment);
    bytes += own;
    stored += divide_up(own, sharing.of(parameter.traits.expert).size());
    ++tensors;
  }
  const int64_t limit = mebibytes(options.memory.bucket_size_mb);
  const int64_t buckets = 2 + (limit > 0 ? std::min(tensors, 2 * bytes / limit) : 0);
  const int64_t padding = buckets * 2 * FlatTensors::kAlignment;
  const int64_t on_device =
      bytes + padding * sharing.dense.size() + buckets * (mapped_bytes(1, options.device) - 1);
  return {{role, State::kWeights}, {{on_device, stored + padding}}, sharing.dense};
}

void detail::add_layer_window(Footprint& footprint, const std::string& role,
                              const UnitSequence& layers, const LayerStreaming& streaming,
                              at::Device device,
                              const std::map<const Parameter*, int64_t>& grad_bytes,
                              int64_t collective_bytes) {
  LayerTraffic& traffic = footprint.traffic;
  const LayerSizes sizes = LayerSizes::of(layers, streaming.weights, [&](const Parameter& each) {
    const int64_t of_weight =
        streaming.weights ? each.weight.numel() * each.weight.element_size() : 0;
    const int64_t of_grad = grad_bytes.contains(&each) ? grad_bytes.at(&each) : 0;
    traffic.weights += of_weight;
    traffic.trained_weights += each.traits.trainable ? of_weight : 0;
    traffic.grads += of_grad;
    return of_grad;
  });
  traffic.unhidden = std::ranges::max(sizes.weights) + std::ranges::max(sizes.grads);
  const auto ring = [&](const std::vector<int64_t>& layer_bytes, LayerRing::Kind kind) {
    const int64_t bytes = LayerRing::bytes(layer_bytes, kind, streaming.prefetches);
    return mapped_bytes(std::max<int64_t>(bytes, 1), device);
  };
  const int64_t bytes = ring(sizes.weights, LayerRing::Kind::kWeights) +
                        ring(sizes.grads, LayerRing::Kind::kGrads) + collective_bytes;
  footprint.states.push_back({{role, State::kLayerWindow}, {{bytes, 0}}});
}

}  // namespace ebb
