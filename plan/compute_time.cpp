#include "plan/compute_time.h"

#include <cmath>

#include "kernels/paged_attention.h"

namespace ebb::detail {
namespace {

constexpr int64_t kSlices = 16;  // Lengths and positions are sampled at so many points.

// Times over those of the FLOPs at the device's rate.
constexpr double kMatmulCost = 1.1;
constexpr double kAttentionCost = 1.25;
// Times of the blocks' matmuls in FP8 over those in bf16, with their quantization. A pass that
// trains also quantizes gradients, and transposes the weights for each microbatch.
constexpr double kFp8Cost = 0.64;
constexpr double kFp8TrainingCost = 1.12;
constexpr double kFp8DecodeLatency = 1.25;  // Each block launches two more kernels.
// How often a block reads or writes a token's hidden state outside matmuls, and for each expert.
constexpr double kHiddenPasses = 12;
constexpr double kExpertPasses = 6;
// Times of a training pass over those of its forward pass.
constexpr double kTrainingCost = 3.1;
constexpr double kLoraTrainingCost = 2;
constexpr double kAttentionTrainingCost = 4;
// The share of the lesser of its reading and its arithmetic that a decode matmul does not hide.
constexpr double kUnhiddenShare = 0.35;
constexpr double kRowsThatDoubleLatency = 600;
constexpr double kCacheBandwidthShare = 0.9;
// An allowance for each kind of parallelism that communicates within a pass. It is not measured.
constexpr double kCommunicationCost = 1.15;

double real(int64_t count) { return static_cast<double>(count); }

bool uses_fp8(const Role& role) {
  return role.model().config().numerics.fp8_matmuls && role.options().device.is_cuda();
}

}  // namespace

DeviceRates DeviceRates::of(at::Device device, at::ScalarType dtype) {
  if (device.is_cpu()) return {1e11, 1e10, 5e9, 2.5e9, 1.3e9, 1e-4};
  return {dtype == at::kFloat ? 50e12 : 726e12, 3025e9, 47e9, 34e9, 1.3e9, 19e-6};
}

ComputeTime::ComputeTime(Roles& roles, const Workload& workload)
    : policy_(roles.policy()),
      workload_(workload),
      rates_(DeviceRates::of(policy_.options().device, policy_.options().dtype)) {
  const auto add = [](PassShape& pass, int64_t count, int64_t first, int64_t end, bool targets) {
    PassShape one;
    one.add(first, end);
    pass = {pass.tokens + count * one.tokens, pass.attended + count * one.attended,
            pass.response_tokens + (targets ? count * one.tokens : 0)};
  };
  const int64_t samples = workload.samples_per_step;
  const int64_t start = workload.mean_tokens;
  if (!workload.max_new_tokens) {
    add(batch_, samples, 0, start, /*targets=*/true);
    return;
  }
  add(prompts_, samples / workload.group_samples, 0, start, /*targets=*/false);
  batch_ = prompts_;
  const int64_t spread = *workload.max_new_tokens - workload.least_new_tokens;
  for (int64_t slice = 0; slice < kSlices; ++slice) {
    const int64_t length = workload.least_new_tokens + spread * (2 * slice + 1) / (2 * kSlices);
    add(batch_, Range{0, samples}.part(slice, kSlices).size(), start, start + length, true);
  }
}

ComputeTime::Parts ComputeTime::parts_of(const Role& role, const PassShape& pass) const {
  const Model& model = role.model();
  const ModelConfig& config = model.config();
  const RankGrid& grid = model.grid();
  const double passes =
      kHiddenPasses + (config.experts ? kExpertPasses * real(config.experts->per_token) : 0);
  const double bytes =
      passes * real(pass.tokens * config.layers * config.hidden_size * dtype_bytes(model.dtype()));
  const int kinds = (grid.tensor.size() > 1 ? 1 : 0) + (grid.expert.size() > 1 ? 1 : 0) +
                    (role.options().fully_sharded ? 1 : 0);
  const double share = std::pow(kCommunicationCost, kinds) / grid.world.size();
  const double matmuls =
      model.forward_flops({pass.tokens, 0, 0}) * (uses_fp8(role) ? kFp8Cost : 1) +
      model.forward_flops({0, 0, pass.response_tokens});
  return {share * kAttentionCost * model.forward_flops({0, pass.attended, 0}) / rates_.flops,
          share * (kMatmulCost * matmuls / rates_.flops + bytes / rates_.memory)};
}

double ComputeTime::forward_seconds(const Role& role) const {
  const Parts parts = parts_of(role, batch_);
  return parts.attention + parts.others;
}

double ComputeTime::training_seconds(const Role& role) const {
  const Parts parts = parts_of(role, batch_);
  return kAttentionTrainingCost * parts.attention +
         (role.model().config().lora ? kLoraTrainingCost : kTrainingCost) *
             (uses_fp8(role) ? kFp8TrainingCost : 1) * parts.others;
}

double ComputeTime::own_tokens() const {
  return real(batch_.tokens) / policy_.options().grid.data.size();
}

/// Every set of tensor ranks decodes a share of the samples.
double ComputeTime::samples_to_decode() const {
  const RankGrid& grid = policy_.options().grid;
  return std::ceil(real(workload_.samples_per_step) * grid.tensor.size() / grid.world.size());
}

/// What one sample holds in the cache, with its share of its prompt.
double ComputeTime::cached_tokens(double position) const {
  return position + real(workload_.mean_tokens) / real(workload_.group_samples);
}

int64_t ComputeTime::decoding_sequences(const RunSizes& sizes) const {
  if (!workload_.max_new_tokens) return 0;
  const double cached =
      real(sizes.cache_pages * kPageTokens) / cached_tokens(real(*workload_.max_new_tokens));
  return std::max<int64_t>(
      static_cast<int64_t>(std::min({samples_to_decode(), real(sizes.decode_rows), cached})), 1);
}

double ComputeTime::decode_step_seconds(double rows, double position) const {
  const Model& model = policy_.model();
  const ModelConfig& config = model.config();
  const double bytes = real(dtype_bytes(model.dtype())) / model.grid().tensor.size();
  // In FP8, the blocks' weights count half, both to read and to multiply.
  const double block_share = uses_fp8(policy_) ? 0.5 : 1;
  const double token_flops =
      block_share * model.forward_flops({1, 0, 0}) + model.forward_flops({0, 0, 1});
  double weights = token_flops / 2;
  if (const auto& experts = config.experts) {
    const double chosen = real(experts->per_token);
    const double count = real(experts->count);
    const double reached = count * (1 - std::pow(1 - chosen / count, rows));
    weights += block_share * (reached - chosen) *
               real(3 * config.layers * config.hidden_size * experts->mlp_size);
  }
  const auto [lesser, greater] =
      std::minmax({weights * bytes / rates_.memory,
                   rows * token_flops / model.grid().tensor.size() / rates_.flops});
  // A prompt is read once for every four of its samples.
  const double prompt =
      real(workload_.mean_tokens) / real(std::min<int64_t>(workload_.group_samples, 4));
  double cache_bytes = 0;
  for (const auto& [index, layer] : model.part().caches) {
    const double seen =
        layer.window > 0 ? std::min(position + prompt, real(layer.window)) : position + prompt;
    // A recurrent state is read and written. An FP8 cache is no faster, since it is expanded first.
    cache_bytes +=
        layer.is_recurrent()
            ? real(2 * c10::multiply_integers(layer.state_shape) * dtype_bytes(at::kFloat))
            : seen * real(2 * layer.kv_heads * layer.head_size * dtype_bytes(model.dtype()));
  }
  cache_bytes *= rows * real(config.layers) / real(model.part().own_layers().size());
  return greater + kUnhiddenShare * lesser + cache_bytes / (kCacheBandwidthShare * rates_.memory) +
         real(config.layers) * rates_.layer_seconds * (uses_fp8(policy_) ? kFp8DecodeLatency : 1) *
             (1 + rows / kRowsThatDoubleLatency);
}

double ComputeTime::rollout_seconds(const RunSizes& sizes) const {
  const Parts prefill = parts_of(policy_, prompts_);
  const double most = real(workload_.max_new_tokens.value());
  const double spread = most - real(workload_.least_new_tokens) + 1;
  double seconds = prefill.attention + prefill.others;
  for (int64_t slice = 0; slice < kSlices; ++slice) {
    const double position = most * (real(slice) + 0.5) / kSlices;
    const double live = samples_to_decode() * std::min(1.0, (most - position) / spread);
    const double rows =
        std::max(1.0, std::min({live, real(sizes.decode_rows),
                                real(sizes.cache_pages * kPageTokens) / cached_tokens(position)}));
    seconds += most / kSlices * std::max(1.0, live / rows) * decode_step_seconds(rows, position);
  }
  return seconds;
}

}  // namespace ebb::detail
