#include "trainer/plan/state_sizes.h"

#include "memory/backends.h"
#include "trainer/roles/training.h"

namespace ebb {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);
constexpr int64_t kGpuPageBytes = 2 << 20;

/// Frozen experts count too: they have no gradients, but the layout's manager offloads them.
bool separates_experts(const BufferLayout& layout, const ParameterSet& parameters) {
  return std::ranges::all_of(parameters, [&](const Parameter& parameter) {
    return !parameter.traits.expert || layout.buffer_for(parameter, at::kFloat).expert;
  });
}

}  // namespace

int64_t StateSizes::paged(int64_t bytes) const {
  return machine_.device.is_cuda() ? round_up(bytes, kGpuPageBytes) : bytes;
}

int64_t StateSizes::window_piece_elements() const {
  return std::min(largest_bucket_,
                  std::clamp<int64_t>(round_up(largest_optimizer_ / 96, 4096), 4096, 32 << 20));
}

void StateSizes::add(const Need& what, std::vector<StateSize::Bucket> buckets,
                     const ModelJob& settings) {
  std::optional<bool> offloaded;
  if (job_.memory.offload != MemoryJob::Offload::kAuto || machine_.device_is_host) {
    offloaded = job_.memory.offload == MemoryJob::Offload::kAll;
  }
  if (settings.offloads.contains(what.state)) offloaded = settings.offloads.at(what.state);
  const bool of_optimizer =
      what.state == State::kMainWeights || what.state == State::kOptimizerStates;
  states_.push_back({what, std::move(buckets), offloaded, of_optimizer && job_.memory.overlap});
}

/// An upper bound, since each manager cuts and pads the weights in its own way.
StateSize::Bucket StateSizes::weights_of(const ParameterSet& parameters,
                                         const DataGroups& sharing) const {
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
  const int64_t limit = mebibytes(job_.memory.bucket_size_mb);
  const int64_t buckets = 2 + (limit > 0 ? std::min(tensors, 2 * bytes / limit) : 0);
  const int64_t padding = buckets * 2 * FlatTensors::kAlignment;
  return {bytes + padding * sharing.dense.size() + buckets * (paged(1) - 1), stored + padding};
}

void StateSizes::add_frozen(const std::string& role, const ParameterSet& parameters,
                            const DataGroups& replicas, const ModelJob& settings) {
  add({role, State::kWeights}, {weights_of(parameters, replicas)}, settings);
}

void StateSizes::add_trained(const std::string& role, ParameterSet& parameters,
                             const DataGroups& replicas, const ModelJob& settings) {
  const DataGroups sharing = job_.parallel.shards_optimizer() ? replicas : DataGroups();
  const std::string backend = backend_for(job_, parameters);
  const BufferLayout& layout = *find_memory_backend(backend).layout;
  if (replicas.expert.size() < replicas.dense.size() && !separates_experts(layout, parameters)) {
    job_.record.refuse("memory.backend",
                       backend +
                           " cannot hold experts apart; expert parallelism needs v4, or another "
                           "backend whose layout gives experts their own buffers");
  }
  std::vector<StateSize::Bucket> grads;
  std::vector<StateSize::Bucket> main_weights;
  std::vector<StateSize::Bucket> moments;
  int64_t elements = 0;
  for (const PlannedBucket& bucket : plan_buckets(parameters, layout, ddp_options(job_),
                                                  replicas.dense.size(), replicas.expert.size())) {
    const int64_t own = bucket.capacity / sharing.of(bucket.kind.expert).size();
    grads.push_back({paged(bucket.capacity * dtype_bytes(bucket.kind.grad_dtype)), 0});
    if (machine_.dtype != at::kFloat)
      main_weights.push_back({paged(own * kFloatBytes), own * kFloatBytes});
    moments.push_back({paged(2 * own * kFloatBytes), 2 * own * kFloatBytes});
    largest_bucket_ = std::max(largest_bucket_, own);
    elements += own;
  }
  largest_optimizer_ = std::max(largest_optimizer_, elements);
  add({role, State::kWeights}, {weights_of(parameters, sharing)}, settings);
  add({role, State::kGradBuffers}, grads, settings);
  add({role, State::kMainWeights}, main_weights, settings);
  add({role, State::kOptimizerStates}, moments, settings);
}

}  // namespace ebb
