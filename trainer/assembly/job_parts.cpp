#include "trainer/assembly/job_parts.h"

#include "plan/phases.h"

namespace ebb::detail {

RoleOptions role_options(const Job& job, at::Device device, at::ScalarType dtype,
                         const RankGrid& grid, bool fully_sharded) {
  RoleOptions options{device, dtype, grid, fully_sharded, job.train, job.memory, job.parallel};
  for (const RoleSpec& role : role_specs(job)) options.idle_steps[role.name] = role.idle_steps;
  return options;
}

RoleOptions role_options(const RunningJob& running) {
  return role_options(running.job, running.device_context.device, running.device_context.dtype,
                      running.grid, running.layout.fully_sharded);
}

JobParts::JobParts(const Job& job, const JobInputs& inputs, const RoleOptions& options)
    : job_(job),
      longest_example_(inputs.data.longest),
      rewards_(job.rewards, roles_),
      examples_(inputs.data.train, inputs.data.validation, inputs.order(job)),
      algorithm_(make_algorithm(job)) {
  for (const auto& [spec, settings, source] : inputs.roles(job)) {
    if (source == nullptr) {
      roles_.add(spec.name, roles_.policy());
    } else {
      roles_.add(spec.name, spec.head, *source,
                 spec.trained ? &job.trained_model(spec.name) : nullptr, options);
    }
  }
  if (!job.algorithm.is_rl()) return;
  RolloutJob rollout = job.rollout;
  rollout.max_episode_tokens = inputs.data.longest_sequence(rollout);
  const std::optional<ExpertsConfig>& experts = inputs.policy.config.experts;
  require_input(
      !rollout.routing_replay || (experts && experts->count <= std::numeric_limits<int16_t>::max()),
      job.record.locate("rollout.routing_replay"),
      experts ? ": the policy has more than 32,767 experts in a layer"
              : ": the policy has no experts");
  if (rollout.has_episodes || rollout.partial.enabled || rollout.routing_replay) {
    episodes_ = std::make_unique<EpisodeRollouts>(
        EpisodeRollouts::Settings{job.episodes, rollout, job.validation.samples_per_prompt,
                                  job.data.format.template_variables},
        roles_, rewards_);
  }
  if (job.episodes.agent)
    rollout.stop.clear();  // The chat endpoint applies them, with a request's own.
  roles_.add_generator(rollout, job.validation, {static_cast<uint64_t>(job.seed)},
                       inputs.data.longest);
}

void JobParts::materialize(const RunningJob& running) {
  const JobInputs& inputs = running.inputs;
  rewards_.start(inputs.rewards, {inputs.policy, inputs.data.has_text_prompts()}, job_.record,
                 running.world(), running.runtime.stop);
  if (episodes_) job_.record.with_locations([&] { episodes_->start(job_.record); });
  roles_.materialize(running.runtime);
}

Stages JobParts::stages(int64_t step) {
  rewards_.set_progress({.step = step, .total_steps = job_.train.steps});
  return algorithm_->stages(context(), step);
}

Stages JobParts::validation_stages(int64_t after_step) {
  rewards_.set_progress({.step = after_step, .total_steps = job_.train.steps, .validation = true});
  return algorithm_->validation_stages(context());
}

std::vector<Phase> JobParts::planned_phases() {
  const bool validates = job_.evaluates || job_.data.has_validation();
  const Stages validation = validates ? validation_stages() : Stages();
  if (validates && validation.empty()) {
    job_.record.refuse(job_.evaluates ? "algorithm.name" : "data.validation",
                       job_.algorithm.word() + " has no validation");
  }
  if (job_.evaluates) return distinct_phases({validation});
  std::vector<Stages> steps;
  for (const int64_t step : algorithm_->planned_steps()) steps.push_back(stages(step));
  return distinct_phases(steps, validation);
}

}  // namespace ebb::detail
