#include "trainer/plan/job_plan.h"

#include "kernels/paged_attention.h"
#include "memory/backends.h"
#include "rollout/engine.h"
#include "trainer/plan/passes.h"
#include "trainer/plan/state_sizes.h"
#include "trainer/rl/phases.h"

namespace ebb {
namespace {

// The context, the kernels' code and the graphs, as measured on an H100.
constexpr int64_t kCudaRuntimeBytes = mebibytes(800);
constexpr int64_t kNcclBytes = mebibytes(1024);  // An allowance: it depends on the cluster.

/// From what one sequence needs to what a rank's part of a step may.
std::vector<int64_t> cache_page_choices(const Job& job, const JobInputs& inputs, int ranks) {
  const RolloutJob& rollout = job.rollout;
  const RequestShape largest{inputs.prompts.longest(), rollout.samples_per_prompt,
                             rollout.max_new_tokens};
  if (rollout.cache_tokens) {
    const int64_t pages = divide_up(*rollout.cache_tokens, kPageTokens);
    if (pages < largest.pages(1)) {
      job.record.refuse("rollout.cache_tokens",
                        concat("the longest sequence needs ", largest.pages(1) * kPageTokens));
    }
    return {pages + Scheduler::kScratchPages};
  }
  // Dealing by tokens leaves a rank at most one request above an even share.
  const int64_t own_requests =
      std::min(rollout.prompts_per_step, divide_up(rollout.prompts_per_step, ranks) + 1);
  const int64_t rows_each = std::min(rollout.samples_per_prompt, rollout.max_rows);
  const int64_t most =
      std::min(own_requests, rollout.max_rows / rows_each) * largest.pages(rows_each);
  std::vector<int64_t> choices;
  for (int64_t pages = largest.pages(1); pages < most; pages += divide_up(pages, 8)) {
    choices.push_back(pages + Scheduler::kScratchPages);
  }
  choices.push_back(most + Scheduler::kScratchPages);
  return choices;
}

}  // namespace

JobPlan JobPlan::make(const Job& job, const JobInputs& inputs, const Machine& machine) {
  if (job.memory.backend != "auto") {
    with_context(job.record.locate("memory.backend"),
                 [&] { find_memory_backend(job.memory.backend); });
  }
  StateSizes states(job, machine);
  const Passes passes(job, inputs, machine, states);
  const std::vector<PassChoice> choices = passes.choices();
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
  const RunSizes sizes{.microbatch_tokens = chosen.tokens,
                       .scoring_tokens = passes.scoring_tokens(chosen),
                       .recompute = chosen.recompute,
                       .cache_pages = cache_pages[memory.kv_cache()],
                       .window_piece_elements = states.window_piece_elements()};
  return {machine, std::move(memory), sizes};
}

bool JobPlan::fits() const {
  return memory.fits() && (!machine.device_is_host ||
                           memory.device_peak_bytes() + memory.host_bytes() <= machine.host_budget);
}

int64_t JobPlan::allocator_limit() const {
  return memory.request().workspaces[memory.workspace()].bytes + machine.device_budget -
         memory.device_peak_bytes();
}

}  // namespace ebb
