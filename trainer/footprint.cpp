#include "trainer/footprint.h"

#include "core/cuda/runtime.h"
#include "core/host_memory.h"
#include "core/text.h"
#include "trainer/rollouts.h"

namespace ebb {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

}  // namespace

void Footprint::add(const std::string& role, State state, int64_t device_bytes, int64_t store_bytes,
                    const ModelJob& settings) {
  std::optional<bool> offloaded;
  if (job_.memory.offload != MemoryJob::Offload::kAuto)
    offloaded = job_.memory.offload == MemoryJob::Offload::kAll;
  if (settings.offloads.contains(state)) offloaded = settings.offloads.at(state);
  states_.push_back({{role, state}, device_bytes, store_bytes, offloaded});
}

void Footprint::add_frozen(const std::string& role, const Model& model, const ModelJob& settings) {
  const int64_t bytes = model.parameters().numel() * dtype_bytes(site_.dtype);
  add(role, State::kWeights, bytes, bytes / site_.world.size(), settings);
}

void Footprint::add_trained(const std::string& role, const Model& model, const ModelJob& settings) {
  const int64_t count = model.parameters().numel();
  const int64_t own = count / (job_.parallel.shards_optimizer() ? site_.world.size() : 1);
  const int64_t width = dtype_bytes(site_.dtype);
  const int64_t main_bytes = site_.dtype == at::kFloat ? 0 : own * kFloatBytes;
  add(role, State::kWeights, count * width, own * width, settings);
  add(role, State::kGradBuffers,
      count * (job_.train.accumulate_allreduce_grads_in_fp32 ? kFloatBytes : width), 0, settings);
  add(role, State::kMainWeights, main_bytes, main_bytes, settings);
  add(role, State::kOptimizerStates, 2 * own * kFloatBytes, 2 * own * kFloatBytes, settings);
}

void Footprint::add_kv_cache() {
  const int64_t pages = Rollouts::cache_pages(job_, inputs_, site_.world.size());
  states_.push_back({.what = {Rollouts::kRole, State::kKvCache},
                     .device_bytes = KvCache::bytes(inputs_.policy.config, site_.dtype, pages),
                     .offloaded = true});
}

int64_t Footprint::training_bytes(const Model& model) const {
  return activation_bytes(model, model.config().layers + 2);
}

int64_t Footprint::activation_bytes(const Model& model, int64_t live_layers) const {
  const ModelConfig& config = model.config();
  const int64_t longest = inputs_.prompts.longest() + job_.rollout.max_new_tokens;
  const int64_t own_tokens =
      divide_up(job_.rollout.samples_per_step(), site_.world.size()) * longest;
  const int64_t tokens = std::max(longest, std::min(job_.train.microbatch_tokens, own_tokens));
  // What a layer keeps of each token: both norms' input and output, attention's and the MLP's.
  const int64_t layer_width = 4 * config.hidden_size +
                              2 * (config.heads + config.kv_heads) * config.head_size +
                              (config.activation == Activation::kSwiGlu ? 3 : 2) * config.mlp_size;
  const auto* language_model = dynamic_cast<const LanguageModel*>(&model);
  const int64_t logit_rows =
      language_model != nullptr ? std::min(tokens, language_model->default_chunk_rows(site_.device))
                                : 0;
  return (tokens * live_layers * layer_width + logit_rows * config.vocab_size) *
         dtype_bytes(site_.dtype);
}

int64_t Footprint::device_budget() const {
  if (job_.memory.device_budget) return *job_.memory.device_budget;
  // On the CPU the device is the host, where offloading would save nothing.
  if (site_.device.is_cpu()) return std::numeric_limits<int64_t>::max();
  const cuda::MemoryUse use = cuda::memory_use();
  return site_.world.min(use.total - use.used);
}

MemoryPlan Footprint::plan(std::vector<Phase> phases) const {
  const int64_t budget = device_budget();
  MemoryPlan plan(states_, std::move(phases), budget);
  if (plan.device_peak_bytes() > budget) {
    job_.record.refuse("memory.device_budget",
                       concat("the phase ", plan.largest_phase().name, " needs about ",
                              format_bytes(plan.device_peak_bytes()),
                              " on the device, but there is ", format_bytes(budget),
                              ". Offload more, lower train.microbatch_tokens or "
                              "rollout.cache_tokens, or use more ranks"));
  }
  const bool counts_device = site_.device.is_cpu() && !job_.memory.host_budget;
  const int64_t needed =
      site_.local_ranks * (plan.host_bytes() + (counts_device ? plan.device_peak_bytes() : 0));
  const int64_t available = job_.memory.host_budget.value_or(available_host_bytes());
  site_.world.barrier();  // No rank takes memory before all have looked.
  if (needed > available) {
    job_.record.refuse(
        "memory.host_budget",
        concat("this machine's ", site_.local_ranks, " rank(s) need ", format_bytes(needed),
               " of host memory, but there is ", format_bytes(available)));
  }
  return plan;
}

}  // namespace ebb
