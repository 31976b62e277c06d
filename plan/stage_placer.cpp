#include "plan/stage_placer.h"

#include <ranges>

namespace ebb::detail {
namespace {

/// The disk's buffer takes a small share of the host's budget, in whole blocks.
int64_t disk_staging_bytes(int64_t host_budget) {
  return round_up(std::clamp<int64_t>(host_budget / 16, 1, mebibytes(32)), 4096);
}

}  // namespace

StagePlacer::StagePlacer(const PlanInputs& inputs, const std::vector<RankDescription>& stages,
                         const MicrobatchPlanner& microbatches, int64_t runtime_bytes,
                         int64_t decode_rows)
    : inputs_(inputs),
      stages_(stages),
      microbatches_(microbatches),
      decode_rows_(decode_rows),
      time_(*stages.front().roles, inputs.workload),
      request_{.phases = stages.front().phases,
               .runtime_bytes = runtime_bytes,
               .overlap = stages.front().roles->policy().options().memory.overlap,
               .device_budget = inputs.budget.device_bytes,
               .host_budget = inputs.budget.host_bytes,
               .disk_staging_bytes = disk_staging_bytes(inputs.budget.host_bytes)},
      cache_pages_{Scheduler::kScratchPages} {
  Roles& roles = *stages.front().roles;
  if (!roles.has_generator()) return;
  cache_pages_ = roles.generator().cache_page_choices(inputs.workload.rollout_prompts, decode_rows);
  request_.kv_cache_bytes = roles.generator().cache_bytes(cache_pages_, decode_rows);
  for (const RankDescription& stage : stages) {
    generator_footprints_[stage.roles.get()] = stage.roles->generator().footprint();
  }
}

bool StagePlacer::has_switch(const Role& role, State state) const {
  const auto switches = inputs_.offload_switches.find(role.name());
  return switches != inputs_.offload_switches.end() && switches->second.contains(state);
}

bool StagePlacer::may_offload(const Role& role, State state) const {
  return !has_switch(role, state) || inputs_.offload_switches.at(role.name()).at(state);
}

LayerStreaming StagePlacer::streaming_of(Role& role, const Strategy& strategy) {
  if (!role.owns_weights()) return {};
  LayerStreaming streaming{.prefetches = strategy.prefetches};
  streaming.weights = may_offload(role, State::kWeights) &&
                      (role.is_trained() ? strategy.streams_trained_weights
                                         : strategy.frozen != Strategy::Frozen::kWhole);
  // A policy that decodes needs its weights whole.
  const bool decodes = role.name() == kPolicyRole && stages_.front().roles->has_generator();
  streaming.from_files = streaming.weights && !role.is_trained() && !decodes &&
                         strategy.frozen == Strategy::Frozen::kFromFiles &&
                         inputs_.roles_with_files.contains(role.name());
  if (role.is_trained() && strategy.kept_grad_parts < Strategy::kGradParts &&
      may_offload(role, State::kGradBuffers)) {
    const std::vector<StateFootprint>& states = footprint_of(role, {}).states;
    const auto& buckets =
        std::ranges::find(states, Need{role.name(), State::kGradBuffers}, &StateFootprint::what)
            ->buckets;
    int64_t room = 0;
    for (const StateSize::Bucket& bucket : buckets) room += bucket.device_bytes;
    room = room * strategy.kept_grad_parts / Strategy::kGradParts;
    size_t& kept = streaming.kept_grad_buckets.emplace(0);
    while (kept < buckets.size() && (room -= buckets[kept].device_bytes) >= 0) ++kept;
  }
  return streaming.any() ? streaming : LayerStreaming();
}

const Footprint& StagePlacer::footprint_of(Role& role, const LayerStreaming& streaming) {
  const auto [entry, is_new] = footprints_.try_emplace({&role, streaming});
  if (!is_new) return entry->second;
  entry->second = role.footprint(streaming);
  for (const StateFootprint& state : entry->second.states) {
    require(state.shard_group.size() <= inputs_.ranks / inputs_.grid.pipeline, "the ",
            state_name(state.what.state), " of ", role.name(),
            " are sharded over pipeline stages, whose memory plans may differ");
  }
  return entry->second;
}

/// Also enters the states and the streamed roles in `request`.
StageStates StagePlacer::states_of(Roles& roles, const Strategy& strategy, PlanRequest& request) {
  const RoleOptions& options = roles.policy().options();
  StageStates states(options.memory, inputs_.budget.device_is_host);
  for (Role& role : roles) {
    const LayerStreaming streaming = streaming_of(role, strategy);
    const auto given = inputs_.offload_switches.find(role.name());
    auto switches =
        given != inputs_.offload_switches.end() ? given->second : std::map<State, bool>();
    switches[State::kLayerWindow] = true;
    if (streaming.weights) switches[State::kWeights] = true;
    if (streaming.any()) request.streaming[role.name()] = streaming;
    states.add(footprint_of(role, streaming), switches);
  }
  // The inference copy is stale after each update, so it is dropped whatever the settings.
  states.add(generator_footprints_[&roles], {{State::kInferenceCopy, true}});
  request.states = states.states();
  request.window_bytes =
      mapped_bytes(StateWindow::bytes(states.window_piece_elements()), options.device);
  return states;
}

const std::vector<PassChoice>& StagePlacer::all_choices(PassMode passes) {
  const auto [entry, is_new] = choices_.try_emplace(passes);
  if (is_new) entry->second = microbatches_.all_choices(passes);
  return entry->second;
}

std::vector<PassChoice> StagePlacer::best_choices(const Strategy& strategy,
                                                  const StageStates& states) {
  std::vector<PassChoice> choices = all_choices(strategy.passes);
  for (PassChoice& choice : choices) {
    choice.slowdown += time_.streaming_slowdown(choice, states.traffic(), strategy.prefetches);
  }
  return MicrobatchPlanner::best_of(std::move(choices));
}

size_t StagePlacer::pass_choice_count(const Strategy& strategy) {
  PlanRequest request = request_;
  return best_choices(strategy, states_of(*stages_.front().roles, strategy, request)).size();
}

double StagePlacer::least_seconds(PassMode passes) {
  return time_.compute_seconds(
      request_.phases, std::ranges::min(all_choices(passes), {}, &PassChoice::slowdown).slowdown,
      {.cache_pages = cache_pages_.back(), .decode_rows = decode_rows_});
}

std::vector<StagePlan> StagePlacer::place(const Strategy& strategy) {
  std::vector<PlanRequest> requests(stages_.size(), request_);
  std::vector<StageStates> states;
  states.reserve(stages_.size());
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    states.push_back(states_of(*stages_[stage].roles, strategy, requests[stage]));
  }
  std::vector<PassChoice> choices = best_choices(strategy, states[0]);
  if (strategy.pass_choice) choices = {choices.at(*strategy.pass_choice)};

  size_t index = choices.size();
  size_t cache = cache_pages_.size();
  std::vector<MemoryPlan> placed;
  for (PlanRequest& request : requests) {
    request.workspaces = {choices.begin(), choices.end()};
    request.activation_store_bytes =
        std::ranges::max(choices | std::views::transform(&PassChoice::activation_store_bytes));
    request.defers_write_back = strategy.defers_write_back;
    request.disk_budget = strategy.uses_disk ? inputs_.budget.disk_bytes : 0;
    index = std::min(index, placed.emplace_back(request).workspace());
    cache = std::min(cache, placed.back().kv_cache());
  }
  const PassChoice& choice = choices[index];
  for (size_t stage = 0; stages_.size() > 1 && stage < stages_.size(); ++stage) {
    // The stages share their microbatches, so all take the sizes that the tightest can afford.
    requests[stage].workspaces = {choice};
    requests[stage].kv_cache_bytes = {request_.kv_cache_bytes[cache]};
    placed[stage] = MemoryPlan(requests[stage]);
  }

  const auto [scoring, is_new] = scoring_sizes_.try_emplace({choice.bytes, choice.tokens});
  if (is_new) {
    scoring->second = {microbatches_.scoring_tokens(choice), microbatches_.scoring_wave(choice)};
  }
  RunSizes sizes{.microbatch_tokens = choice.tokens,
                 .scoring_tokens = scoring->second.first,
                 .recompute = choice.recompute,
                 .cache_pages = cache_pages_[cache],
                 .decode_rows = decode_rows_,
                 .wave_microbatches = choice.wave,
                 .scoring_wave_microbatches = scoring->second.second};
  std::vector<StagePlan> plans;
  for (size_t stage = 0; stage < placed.size(); ++stage) {
    const StepTime::Traffic& traffic = states[stage].traffic();
    sizes.window_piece_elements = states[stage].window_piece_elements();
    placed[stage].set_streamed_bytes(time_.streamed_bytes(placed[stage], choice, sizes, traffic));
    const double seconds = time_.seconds(placed[stage], choice, sizes, traffic);
    plans.push_back(
        {std::move(placed[stage]), sizes, seconds, time_.compute().decoding_sequences(sizes)});
  }
  return plans;
}

}  // namespace ebb::detail
