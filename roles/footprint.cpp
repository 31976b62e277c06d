#include "roles/footprint.h"

#include "memory/flat_tensors.h"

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

}  // namespace ebb
