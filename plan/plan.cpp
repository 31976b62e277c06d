#include "plan/plan.h"

#include <ranges>

#include "parallel/fake_world.h"
#include "plan/microbatch_planner.h"
#include "plan/stage_states.h"

namespace ebb::detail {
namespace {

// The context, the kernels' code and the graphs, as measured on an H100.
constexpr int64_t kCudaRuntimeBytes = mebibytes(800);
constexpr int64_t kNcclBytes = mebibytes(1024);  // An allowance for each communicator.

// More rows decode at once only while their logits and graphs take at most one part in this many of
// the device.
constexpr int64_t kDecodeShare = 32;

StageStates states_of(Roles& roles, const PlanInputs& inputs) {
  StageStates states(roles.policy().options().memory, inputs.budget.device_is_host);
  const int stage_ranks = inputs.ranks / inputs.grid.pipeline;
  for (Role& role : roles) {
    const Footprint footprint = role.footprint();
    for (const StateFootprint& state : footprint.states) {
      require(state.shard_group.size() <= stage_ranks, "the ", state_name(state.what.state), " of ",
              role.name(), " are sharded over pipeline stages, whose memory plans may differ");
    }
    const auto switches = inputs.offload_switches.find(role.name());
    states.add(footprint, switches != inputs.offload_switches.end() ? switches->second
                                                                    : std::map<State, bool>());
  }
  // The inference copy is stale after each update, so it is dropped whatever the settings.
  if (roles.has_generator()) {
    states.add(roles.generator().footprint(), {{State::kInferenceCopy, true}});
  }
  return states;
}

std::vector<MemoryPlan> place_states(PlanRequest request, const std::vector<StageStates>& stages,
                                     at::Device device) {
  std::vector<MemoryPlan> plans;
  for (const StageStates& stage : stages) {
    request.states = stage.states();
    request.window_bytes = mapped_bytes(StateWindow::bytes(stage.window_piece_elements()), device);
    plans.emplace_back(request);
  }
  return plans;
}

std::vector<StagePlan> plan_stages(const PlanInputs& inputs, const RankDescription& first,
                                   const std::vector<StageStates>& states,
                                   const MicrobatchPlanner& microbatches, int64_t runtime_bytes,
                                   int64_t decode_rows) {
  Roles& roles = *first.roles;
  const RoleOptions& options = roles.policy().options();
  std::vector<int64_t> cache_pages = {Scheduler::kScratchPages};
  std::vector<int64_t> cache_bytes = {0};
  if (roles.has_generator()) {
    cache_pages =
        roles.generator().cache_page_choices(inputs.workload.rollout_prompts, decode_rows);
    cache_bytes = roles.generator().cache_bytes(cache_pages);
  }
  const std::vector<PassChoice> choices = microbatches.choices();
  PlanRequest request{.phases = first.phases,
                      .workspaces = {choices.begin(), choices.end()},
                      .kv_cache_bytes = cache_bytes,
                      .runtime_bytes = runtime_bytes,
                      .overlap = options.memory.overlap,
                      .device_budget = inputs.budget.device_bytes,
                      .host_budget = inputs.budget.host_bytes};
  std::vector<MemoryPlan> placed = place_states(request, states, options.device);
  const size_t choice = std::ranges::min(placed | std::views::transform(&MemoryPlan::workspace));
  const size_t cache = std::ranges::min(placed | std::views::transform(&MemoryPlan::kv_cache));
  if (placed.size() > 1) {
    // The stages share their microbatches, so all take the sizes that the tightest can afford.
    request.workspaces = {choices[choice]};
    request.kv_cache_bytes = {cache_bytes[cache]};
    placed = place_states(request, states, options.device);
  }

  RunSizes sizes{.microbatch_tokens = choices[choice].tokens,
                 .scoring_tokens = microbatches.scoring_tokens(choices[choice]),
                 .recompute = choices[choice].recompute,
                 .cache_pages = cache_pages[cache],
                 .decode_rows = decode_rows};
  std::vector<StagePlan> plans;
  for (size_t stage = 0; stage < placed.size(); ++stage) {
    sizes.window_piece_elements = states[stage].window_piece_elements();
    plans.push_back({placed[stage], sizes});
  }
  return plans;
}

}  // namespace

std::vector<StagePlan> make_plan(const PlanInputs& inputs) {
  std::vector<RankDescription> ranks;
  std::vector<StageStates> states;
  MicrobatchPlanner microbatches(inputs.workload);
  int communicators = 0;
  for (int stage = 0; stage < inputs.grid.pipeline; ++stage) {
    // The grid and the models split the fake world as they will split the real one.
    const FakeWorld world(stage * (inputs.ranks / inputs.grid.pipeline), inputs.ranks);
    Roles& roles =
        *ranks.emplace_back(inputs.describe(RankGrid::over(world.group(), inputs.grid))).roles;
    communicators = std::max(communicators, world.communicators());
    states.push_back(states_of(roles, inputs));
    microbatches.add_stage(roles);
  }

  Roles& roles = *ranks.front().roles;
  const int64_t runtime_bytes =
      roles.policy().options().device.is_cpu() ? 0 : kCudaRuntimeBytes + communicators * kNcclBytes;
  std::vector<StagePlan> plans;
  for (const int64_t rows : roles.has_generator()
                                ? roles.generator().row_choices(inputs.workload.validation_samples)
                                : std::vector<int64_t>{0}) {
    microbatches.set_decode_rows(rows);
    plans = plan_stages(inputs, ranks.front(), states, microbatches, runtime_bytes, rows);
    const auto fits = [&](const StagePlan& plan) { return inputs.budget.holds(plan.memory); };
    if (std::ranges::all_of(plans, fits) &&
        microbatches.decode_bytes() <= inputs.budget.device_bytes / kDecodeShare) {
      break;
    }
  }
  return plans;
}

}  // namespace ebb::detail
