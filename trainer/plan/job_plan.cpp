#include "trainer/plan/job_plan.h"

#include <bit>

#include "core/text.h"
#include "kernels/paged_attention.h"
#include "memory/backends.h"
#include "model/scalar_model.h"
#include "rollout/engine.h"
#include "trainer/plan/activations.h"
#include "trainer/plan/state_sizes.h"
#include "trainer/rl/phases.h"

namespace ebb {
namespace {

// Measured on an H100: the context, the kernels' code and the graphs; and NCCL's buffers.
constexpr int64_t kCudaRuntimeBytes = mebibytes(800);
constexpr int64_t kNcclBytes = mebibytes(1024);
// cuBLAS's workspaces, and the pages that the allocator's blocks fill only in part.
constexpr int64_t kAllocatorBytes = mebibytes(256);
constexpr double kFragmentation = 1.02;

/// A job's models without storage, and the passes over them.
class Passes {
 public:
  Passes(const Job& job, const JobInputs& inputs, const Machine& machine, StateSizes& states)
      : job_(job),
        machine_(machine),
        sizes_{machine.device, inputs.prompts.longest() + job.rollout.max_new_tokens} {
    states.add_trained(RlPhases::kPolicy, add<LanguageModel>(inputs.policy, true), job.policy);
    if (inputs.critic)
      states.add_trained(RlPhases::kCritic, add<ScalarModel>(*inputs.critic, true), job.critic);
    if (inputs.reference)
      states.add_frozen(RlPhases::kReference, add<LanguageModel>(*inputs.reference, false),
                        job.reference);
    for (size_t i = 0; i < job.rewards.size(); ++i) {
      if (inputs.rewards[i])
        states.add_frozen(job.rewards[i].key, add<ScalarModel>(*inputs.rewards[i], false),
                          job.rewards[i]);
    }
    const auto group = static_cast<double>(job.rollout.samples_per_prompt);
    const auto responses = group * static_cast<double>(job.rollout.max_new_tokens);
    const auto prompt = static_cast<double>(inputs.prompts.longest());
    sizes_.response_share =
        responses / (responses + static_cast<double>(inputs.prompts.shortest() - 1));
    sizes_.context_ratio = group > 1 ? 1 + group * prompt / (prompt + responses) : 1;
  }

  /// The sizes that a microbatch may have, rising.
  std::vector<int64_t> token_choices() const {
    if (job_.train.microbatch_tokens) return {*job_.train.microbatch_tokens};
    std::vector<int64_t> choices;
    for (int64_t tokens = 256; tokens <= (machine_.device.is_cuda() ? 16384 : 4096);
         tokens += std::max<int64_t>(256, std::bit_floor<uint64_t>(tokens) / 4)) {
      choices.push_back(evened(tokens));
    }
    return choices;
  }

  /// The allocator's share.
  int64_t bytes(int64_t training_tokens, Recompute recompute, int64_t scoring_tokens) const {
    int64_t most = 0;
    for (const auto& [model, trained] : models_) {
      most = std::max(most, sizes_.scoring_bytes(*model, actual(scoring_tokens)));
      if (trained)
        most = std::max(most, sizes_.training_bytes(*model, actual(training_tokens), recompute));
    }
    if (machine_.device.is_cpu()) return most;
    const int64_t rows = std::min(job_.rollout.max_rows, job_.rollout.samples_per_step());
    return static_cast<int64_t>(static_cast<double>(most) * kFragmentation) +
           sizes_.decoding_bytes(*models_[0].first, round_up(rows, 64)) + kAllocatorBytes;
  }

  /// A microbatch holds at least one sequence, and at most all of a rank's.
  int64_t actual(int64_t tokens) const {
    const int64_t samples = job_.rollout.samples_per_step();
    const int64_t own =
        std::min(samples, divide_up(samples, machine_.ranks) + job_.rollout.samples_per_prompt);
    return std::clamp(tokens, sizes_.longest_sequence, own * sizes_.longest_sequence);
  }

 private:
  /// The least limit that cuts full-length samples into no more microbatches than `tokens` does.
  int64_t evened(int64_t tokens) const {
    const RolloutJob& rollout = job_.rollout;
    const auto tokens_of = [&](int64_t samples) {
      const int64_t prompts = divide_up(samples, rollout.samples_per_prompt) +
                              (samples > 1 && samples % rollout.samples_per_prompt != 0 ? 1 : 0);
      return samples * (rollout.max_new_tokens + 1) +
             prompts * (sizes_.longest_sequence - rollout.max_new_tokens - 1);
    };
    const int64_t own =
        divide_up(divide_up(rollout.samples_per_step(), job_.minibatches()), machine_.ranks);
    int64_t samples = 1;
    while (samples < own && tokens_of(samples + 1) <= tokens) ++samples;
    return tokens_of(divide_up(own, divide_up(own, samples)));
  }

  template <typename Head>
  Model& add(const ModelSource& source, bool trained) {
    return *models_.emplace_back(std::make_unique<Head>(source.config, machine_.dtype), trained)
                .first;
  }

  const Job& job_;
  const Machine& machine_;
  ActivationSizes sizes_;
  std::vector<std::pair<std::unique_ptr<Model>, bool>> models_;
};

struct PassChoice : WorkspaceChoice {
  int64_t tokens;
  Recompute recompute;
};

/// Those that no other beats in both memory and speed.
std::vector<PassChoice> pass_choices(const Job& job, const Passes& passes) {
  // Each microbatch reads and writes all gradients, which costs as much as this many tokens do.
  constexpr double kOverheadTokens = 500;
  std::vector<PassChoice> all;
  for (const auto& [recompute, cost] : {std::pair{Recompute::kNone, 1.0},
                                        {Recompute::kSelective, 1.05},
                                        {Recompute::kFull, 1.33}}) {
    if (job.train.recompute.value_or(recompute) != recompute) continue;
    for (const int64_t tokens : passes.token_choices()) {
      const double slowdown =
          cost * (1 + kOverheadTokens / static_cast<double>(passes.actual(tokens)));
      all.push_back({{passes.bytes(tokens, recompute, tokens), slowdown}, tokens, recompute});
    }
  }
  std::ranges::stable_sort(
      all, {}, [](const PassChoice& choice) { return std::pair(choice.bytes, choice.slowdown); });
  std::vector<PassChoice> best;
  for (const PassChoice& choice : all) {
    if (best.empty() || choice.slowdown < best.back().slowdown) best.push_back(choice);
  }
  return best;
}

/// From what one sequence needs to what a rank's part of a step may.
std::vector<int64_t> cache_page_choices(const Job& job, const JobInputs& inputs, int ranks) {
  const RolloutJob& rollout = job.rollout;
  const RequestShape largest{inputs.prompts.longest(), rollout.samples_per_prompt,
                             rollout.max_new_tokens};
  if (rollout.cache_tokens) {
    const int64_t pages = divide_up(*rollout.cache_tokens, kPageTokens);
    if (pages < largest.pages(1))
      job.record.refuse("rollout.cache_tokens",
                        concat("the longest sequence needs ", largest.pages(1) * kPageTokens));
    return {pages + Scheduler::kScratchPages};
  }
  // Dealing by tokens leaves a rank at most one request above an even share.
  const int64_t own_requests =
      std::min(rollout.prompts_per_step, divide_up(rollout.prompts_per_step, ranks) + 1);
  const int64_t rows_each = std::min(rollout.samples_per_prompt, rollout.max_rows);
  const int64_t most =
      std::min(own_requests, rollout.max_rows / rows_each) * largest.pages(rows_each);
  std::vector<int64_t> choices;
  for (int64_t pages = largest.pages(1); pages < most; pages += divide_up(pages, 8))
    choices.push_back(pages + Scheduler::kScratchPages);
  choices.push_back(most + Scheduler::kScratchPages);
  return choices;
}

/// Each single change that would make the job fit.
std::vector<std::string> remedies(const Job& job, const JobInputs& inputs, const Machine& machine) {
  std::vector<std::string> found;
  const auto consider = [&](const std::string& remedy,
                            const std::function<void(Job&, Machine&)>& change) {
    Job changed = job;
    Machine other = machine;
    change(changed, other);
    const bool fits = JobPlan::make(changed, inputs, other).fits();
    if (fits) found.push_back(remedy);
    return fits;
  };
  consider("memory.offload=auto, without the models' own switches", [](Job& to, Machine&) {
    to.memory.offload = MemoryJob::Offload::kAuto;
    for (ModelJob* model : std::initializer_list<ModelJob*>{&to.policy, &to.reference, &to.critic})
      model->offloads.clear();
    for (RewardJob& reward : to.rewards) reward.offloads.clear();
  });
  consider("memory.overlap=true", [](Job& to, Machine&) { to.memory.overlap = true; });
  consider("train.microbatch_tokens=null",
           [](Job& to, Machine&) { to.train.microbatch_tokens.reset(); });
  consider("train.recompute=auto", [](Job& to, Machine&) { to.train.recompute.reset(); });
  consider("rollout.cache_tokens=null", [](Job& to, Machine&) { to.rollout.cache_tokens.reset(); });
  consider("train.precision=bf16", [](Job&, Machine& on) { on.dtype = at::kBFloat16; });
  consider("train.accumulate_allreduce_grads_in_fp32=false",
           [](Job& to, Machine&) { to.train.accumulate_allreduce_grads_in_fp32 = false; });
  consider("parallel.sharding=optimizer",
           [](Job& to, Machine&) { to.parallel.sharding = ParallelJob::Sharding::kOptimizer; });
  for (const int times : {2, 4, 8}) {
    if (consider(concat(times, " times as many such machines"),
                 [&](Job&, Machine& on) { on.ranks *= times; }))
      break;
  }
  return found;
}

}  // namespace

JobPlan JobPlan::make(const Job& job, const JobInputs& inputs, const Machine& machine) {
  if (job.memory.backend != "auto")
    with_context(job.record.locate("memory.backend"),
                 [&] { find_memory_backend(job.memory.backend); });
  StateSizes states(job, machine);
  const Passes passes(job, inputs, machine, states);
  const std::vector<PassChoice> choices = pass_choices(job, passes);
  const std::vector<int64_t> cache_pages = cache_page_choices(job, inputs, machine.ranks);
  std::vector<int64_t> cache_bytes(cache_pages.size());
  std::ranges::transform(cache_pages, cache_bytes.begin(), [&](int64_t pages) {
    return states.paged(KvCache::bytes(inputs.policy.config, machine.dtype, pages));
  });

  MemoryPlan memory(
      {.states = states.states(),
       .phases = RlPhases(job).all(job),
       .workspaces = {choices.begin(), choices.end()},
       .kv_cache_bytes = cache_bytes,
       .window_bytes = states.paged(StateWindow::bytes(states.window_piece_elements())),
       .runtime_bytes =
           machine.device.is_cpu() ? 0 : kCudaRuntimeBytes + (machine.ranks > 1 ? kNcclBytes : 0),
       .overlap = job.memory.overlap,
       .device_budget = machine.device_budget,
       .host_budget = machine.host_budget});
  const PassChoice& chosen = choices[memory.workspace()];
  RunSizes sizes{chosen.tokens, chosen.tokens, chosen.recompute, cache_pages[memory.kv_cache()],
                 states.window_piece_elements()};
  for (const int64_t tokens : passes.token_choices()) {
    if (passes.bytes(chosen.tokens, chosen.recompute, tokens) <= chosen.bytes)
      sizes.scoring_tokens = tokens;
  }
  return {machine, std::move(memory), sizes};
}

bool JobPlan::fits() const {
  return memory.fits() && (!machine.device_is_host ||
                           memory.device_peak_bytes() + memory.host_bytes() <= machine.host_budget);
}

void JobPlan::require_fit(const Job& job, const JobInputs& inputs) const {
  if (fits()) return;
  const int64_t peak = memory.device_peak_bytes();
  const bool on_device = peak > machine.device_budget;
  const int64_t needed =
      on_device ? peak
                : machine.local_ranks * (memory.host_bytes() + (machine.device_is_host ? peak : 0));
  const int64_t budget =
      on_device ? machine.device_budget : machine.local_ranks * machine.host_budget;
  const std::string key = on_device ? "memory.device_budget" : "memory.host_budget";
  std::vector<std::string> ways = remedies(job, inputs, machine);
  Machine larger = machine;
  on_device ? larger.device_budget = needed : larger.host_budget = needed / machine.local_ranks;
  if (make(job, inputs, larger).fits())
    ways.push_back(concat(key, "=", divide_up(needed, mebibytes(1)), "MiB, if there is that much"));
  const bool host_binds =
      on_device &&
      memory.host_bytes() < make(job, inputs,
                                 {machine.device, machine.dtype, machine.ranks, machine.local_ranks,
                                  0, std::numeric_limits<int64_t>::max(), machine.device_is_host})
                                .memory.host_bytes();
  job.record.refuse(
      key,
      concat(on_device
                 ? "the phase " + memory.request().phases[memory.largest_phase()].name + " needs "
                 : "this machine's ranks need ",
             format_bytes(needed), on_device ? " on the device" : " of host memory", ", which is ",
             format_bytes(needed - budget), " more than the ", format_bytes(budget),
             " that there is",
             host_binds ? ", since the host has no room for more (memory.host_budget). " : ". ",
             ways.empty() ? "No single setting makes it fit"
                          : "Any of these makes it fit: " + join(ways, "; ")));
}

int64_t JobPlan::allocator_limit() const {
  return memory.request().workspaces[memory.workspace()].bytes + machine.device_budget -
         memory.device_peak_bytes();
}

}  // namespace ebb
