#include "trainer/planning/job_plan.h"

#include "memory/backends.h"
#include "trainer/assembly/job_parts.h"
#include "trainer/inputs/job_numerics.h"

namespace ebb {
namespace {

using namespace detail;

MemoryBudget budget_of(const Machine& machine) {
  return {machine.device_budget, machine.host_budget, machine.device_is_host, machine.disk_budget};
}

/// The mean tokens of a prompt, or of a fixed sequence, over some examples from all over the data.
int64_t mean_tokens(const Job& job, const JobData& data) {
  const int64_t count = std::min<int64_t>(data.train.size(), 256);
  int64_t tokens = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = i * data.train.size() / count;
    if (job.algorithm.is_rl()) {
      tokens += std::ssize(data.train.prompts[index].tokens);
    } else if (job.algorithm.examples() != ExampleKind::kDemonstrations) {
      const Preference pair = data.train.preference(index);
      tokens += (std::ssize(pair.prompt) + std::ssize(pair.chosen) + std::ssize(pair.rejected)) /
                (job.algorithm.examples() == ExampleKind::kPreferences ? 2 : 1);
    } else {
      tokens += std::ssize(data.train.demonstration(index).tokens);
    }
  }
  return count > 0 ? std::min(tokens / count, data.longest) : data.longest;
}

int64_t checkpoints_at_once(const Job& job) {
  const CheckpointJob& saving = job.checkpoint;
  if (saving.best_metric) return saving.keep + 2;
  if (saving.minutes > 0) return saving.keep + 1;
  const int64_t saves = saving.every > 0 ? divide_up(job.train.steps, saving.every) : 1;
  return std::min(saves, saving.keep + 1);
}

Workload workload_of_fixed_examples(const Job& job, const JobInputs& inputs) {
  const int64_t samples_each = job.algorithm.examples() == ExampleKind::kPreferences ? 2 : 1;
  // A language model reads both responses of a pair after one copy of their prompt.
  const bool shares_prompts =
      samples_each == 2 && role_specs(job).front().head == HeadKind::kLanguage;
  return {.longest_sequence = inputs.data.longest,
          .context_ratio = shares_prompts ? 3.0 : 1.0,
          .samples_per_step = job.samples_per_step(),
          .validation_samples = inputs.data.validation.size() * samples_each,
          .group_samples = samples_each,
          .inseparable_samples = samples_each,
          .mean_tokens = mean_tokens(job, inputs.data)};
}

}  // namespace

Workload detail::workload_of(const Job& job, const JobInputs& inputs) {
  if (!job.algorithm.is_rl()) return workload_of_fixed_examples(job, inputs);
  const RolloutJob& rollout = job.rollout;
  const auto group = static_cast<double>(rollout.samples_per_prompt);
  const auto responses = group * static_cast<double>(rollout.max_new_tokens);
  const int64_t validated = inputs.data.validation.size() * job.validation.samples_per_prompt;
  Workload workload{
      .longest_sequence = inputs.data.longest_sequence(rollout),
      .response_share = responses / (responses + static_cast<double>(inputs.data.shortest - 1)),
      // If responses are short, a microbatch is all prompts, and each sample reads their keys.
      .context_ratio = group > 1 ? 1 + group : 1,
      .samples_per_step = job.samples_per_step(),
      .minibatches = job.minibatches(),
      .validation_samples = validated,
      .group_samples = rollout.samples_per_prompt,
      .max_new_tokens = rollout.max_new_tokens,
      .rollout_prompts = job.evaluates ? validated : rollout.prompts_in_flight(),
      .epochs = job.train.epochs,
      .mean_tokens = mean_tokens(job, inputs.data),
      .least_new_tokens = rollout.random_min_new_tokens.value_or(rollout.max_new_tokens)};
  if (!rollout.has_episodes) return workload;
  // An environment or an agent may make the prompt of any length.
  const int64_t trajectories = job.episodes.agent ? rollout.max_turns : 1;
  const int64_t after_prompt = workload.longest_sequence - inputs.data.longest;
  workload.response_share = 1;
  workload.context_ratio = group * static_cast<double>(trajectories) > 1
                               ? 1 + group * static_cast<double>(trajectories)
                               : 1;
  workload.max_new_tokens = after_prompt;
  workload.least_new_tokens = std::min(rollout.max_new_tokens, after_prompt);
  workload.longest_prompt = workload.longest_sequence - 1;
  workload.trajectories_per_sample = trajectories;
  return workload;
}

JobPlan JobPlan::make(const Job& job, const JobInputs& inputs, const Machine& machine) {
  if (job.memory.backend != "auto") {
    with_context(job.record.locate("memory.backend"),
                 [&] { find_memory_backend(job.memory.backend); });
  }
  const Layout layout = Layout::of(job, inputs, machine.ranks);
  check_numerics(job, inputs, machine.device, machine.dtype);
  PlanInputs request{machine.ranks, layout.shape, budget_of(machine), workload_of(job, inputs)};
  for (const JobRole& role : inputs.roles(job)) {
    request.offload_switches[role.spec.name] = role.settings->offloads;
    const ModelJob& origin = role.settings->path.empty() ? job.policy : *role.settings;
    const bool is_as_stored = role.source == nullptr || !role.source->config.numerics.fp8_weights;
    if (origin.init == ModelJob::Init::kPretrained && is_as_stored)
      request.roles_with_files.insert(role.spec.name);
  }
  request.describe = [&](const RankGrid& grid) -> RankDescription {
    RoleOptions options =
        role_options(job, machine.device, machine.dtype, grid, layout.fully_sharded);
    options.planning_only = true;
    options.all_on_hopper = machine.all_on_hopper;
    const auto parts = std::make_shared<JobParts>(job, inputs, options);
    return {{parts, &parts->roles()}, parts->planned_phases()};
  };
  const std::vector<StagePlan> plans =
      job.record.with_locations([&] { return make_plan(request); });

  const auto worst = std::ranges::max_element(plans, {}, [&](const StagePlan& stage) {
    return std::pair(!request.budget.holds(stage.memory), stage.memory.device_peak_bytes());
  });
  const StagePlan& own = machine.rank && request.budget.holds(worst->memory)
                             ? plans[*machine.rank / (machine.ranks / layout.shape.pipeline)]
                             : *worst;
  JobPlan plan{machine,
               layout,
               {},
               own.memory,
               own.sizes,
               0,
               own.decoding_sequences,
               own.checkpoint_bytes,
               checkpoints_at_once(job)};
  for (const StagePlan& stage : plans) {
    plan.stages.push_back(stage.memory);
    plan.expected_step_seconds = std::max(plan.expected_step_seconds, stage.expected_seconds);
  }
  return plan;
}

bool JobPlan::fits() const { return budget_of(machine).holds(memory); }

int64_t JobPlan::allocator_limit() const {
  return memory.request().workspaces[memory.workspace()].bytes + machine.device_budget -
         memory.device_peak_bytes();
}

}  // namespace ebb
