#include "trainer/plan/job_plan.h"

#include <ranges>

#include "kernels/paged_attention.h"
#include "memory/backends.h"
#include "parallel/fake_world.h"
#include "rollout/engine.h"
#include "rollout/inference_copy.h"
#include "trainer/phases.h"
#include "trainer/plan/passes.h"
#include "trainer/plan/state_sizes.h"

namespace ebb {
namespace {

// The context, the kernels' code and the graphs, as measured on an H100.
constexpr int64_t kCudaRuntimeBytes = mebibytes(800);
constexpr int64_t kNcclBytes = mebibytes(1024);  // An allowance for each communicator.

/// From what one sequence needs to what a rank's part of a step may.
std::vector<int64_t> cache_page_choices(const Job& job, const JobInputs& inputs, int ranks) {
  const RolloutJob& rollout = job.rollout;
  const RequestShape largest{inputs.data.longest, rollout.samples_per_prompt,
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
  const int64_t prompts = job.evaluates
                              ? inputs.data.validation.size() * job.validation.samples_per_prompt
                              : rollout.prompts_per_step;
  const int64_t own_requests = std::min(prompts, divide_up(prompts, ranks) + 1);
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

int64_t runtime_bytes(const Machine& machine, int communicators) {
  return machine.device.is_cpu() ? 0 : kCudaRuntimeBytes + communicators * kNcclBytes;
}

std::vector<MemoryPlan> plan_stages(PlanRequest request, const std::vector<StateSizes>& stages) {
  std::vector<MemoryPlan> plans;
  for (const StateSizes& stage : stages) {
    request.states = stage.states();
    request.window_bytes = stage.paged(StateWindow::bytes(stage.window_piece_elements()));
    plans.emplace_back(request);
  }
  return plans;
}

bool fits_on(const Machine& machine, const MemoryPlan& memory) {
  return memory.fits() && (!machine.device_is_host ||
                           memory.device_peak_bytes() + memory.host_bytes() <= machine.host_budget);
}

}  // namespace

JobPlan JobPlan::make(const Job& job, const JobInputs& inputs, const Machine& machine) {
  if (job.memory.backend != "auto") {
    with_context(job.record.locate("memory.backend"),
                 [&] { find_memory_backend(job.memory.backend); });
  }
  const Layout layout = Layout::of(job, inputs, machine.ranks);
  const int stage_ranks = machine.ranks / layout.shape.pipeline;
  Passes passes(job, inputs, machine, layout);
  std::vector<StateSizes> states;
  std::vector<int64_t> cache_pages = {Scheduler::kScratchPages};
  std::vector<int64_t> cache_bytes = {0};
  int communicators = 0;
  for (int first_rank = 0; first_rank < machine.ranks; first_rank += stage_ranks) {
    // The grid and the models split the fake world as they will split the real one.
    const detail::FakeWorld world(first_rank, machine.ranks);
    passes.add_stage(RankGrid::over(world.group(), layout.shape),
                     states.emplace_back(job, machine));
    communicators = std::max(communicators, world.communicators());
  }
  if (job.algorithm.is_rl()) {
    const RankGrid grid =
        InferenceCopy::grid_for(RankGrid::over(Group::imagined(0, machine.ranks), layout.shape));
    const LanguageModel decoder(inputs.policy.config, machine.dtype, grid);
    cache_pages = cache_page_choices(job, inputs, grid.data.size());
    cache_bytes.resize(cache_pages.size());
    std::ranges::transform(cache_pages, cache_bytes.begin(), [&](int64_t pages) {
      return states[0].paged(KvCache::bytes(decoder.part().own_shape(), machine.dtype, pages));
    });
    for (StateSizes& stage : states) {
      if (!layout.needs_inference_copy()) break;
      stage.add_dropped({JobPhases::kInferenceCopy, State::kInferenceCopy},
                        InferenceCopy::bytes(decoder.parameters()));
    }
  }

  const std::vector<PassChoice> choices = passes.choices();
  PlanRequest request{.phases = JobPhases(job, layout.needs_inference_copy()).all(job),
                      .workspaces = {choices.begin(), choices.end()},
                      .kv_cache_bytes = cache_bytes,
                      .runtime_bytes = runtime_bytes(machine, communicators),
                      .overlap = job.memory.overlap,
                      .device_budget = machine.device_budget,
                      .host_budget = machine.host_budget};
  std::vector<MemoryPlan> stages = plan_stages(request, states);
  const size_t workspace = std::ranges::min(stages | std::views::transform(&MemoryPlan::workspace));
  const size_t cache = std::ranges::min(stages | std::views::transform(&MemoryPlan::kv_cache));
  if (stages.size() > 1) {
    // The stages share their microbatches, so all take the sizes that the tightest can afford.
    request.workspaces = {choices[workspace]};
    request.kv_cache_bytes = {cache_bytes[cache]};
    stages = plan_stages(request, states);
  }

  const auto worst = std::ranges::max_element(stages, {}, [&](const MemoryPlan& stage) {
    return std::pair(!fits_on(machine, stage), stage.device_peak_bytes());
  });
  const size_t own = machine.rank && fits_on(machine, *worst) ? *machine.rank / stage_ranks
                                                              : worst - stages.begin();
  const PassChoice& chosen = choices[workspace];
  return {machine,
          layout,
          stages,
          stages[own],
          {.microbatch_tokens = chosen.tokens,
           .scoring_tokens = passes.scoring_tokens(chosen),
           .recompute = chosen.recompute,
           .cache_pages = cache_pages[cache],
           .window_piece_elements = states[own].window_piece_elements()}};
}

bool JobPlan::fits() const { return fits_on(machine, memory); }

int64_t JobPlan::allocator_limit() const {
  return memory.request().workspaces[memory.workspace()].bytes + machine.device_budget -
         memory.device_peak_bytes();
}

}  // namespace ebb
