#include "algorithms/stages.h"

#include "algorithms/rollout_statistics.h"
#include "episodes/episode_rollouts.h"

namespace ebb {
namespace {

Stages with_gather(Generator& generator, const Stage& rollout) {
  Stages stages;
  if (const auto phase = generator.gather_phase()) {
    stages += {phase, [&generator](TrajectoryBatch&, Metrics&) { generator.gather(); }};
  }
  return stages += rollout;
}

/// Announces a rollout to the rewards, and returns what gives them each response as it ends.
Generator::OnEnd score_as_they_end(RewardScorer& rewards, const RunProgress& progress,
                                   const std::vector<const Prompt*>& prompts, int64_t group_size) {
  rewards.begin_round(progress, prompts, std::ssize(prompts), group_size);
  return [&rewards, &prompts, group_size](const EndedResponses& ended) {
    std::vector<detail::EndedSample> samples;
    for (const auto& [id, response] : ended) {
      const Prompt* record = prompts[id.request];
      samples.push_back({id.request * group_size + id.sample, id.request, record, record->tokens,
                         response->tokens, *response->finish});
    }
    rewards.add_ended(std::move(samples));
  };
}

}  // namespace

Stages rollout_stages(const StageContext& context, int64_t step) {
  Generator& generator = context.roles.generator();
  const auto generate = [&generator, context, step, progress = context.rewards.progress(),
                         first = int64_t{0}](TrajectoryBatch& batch, Metrics& metrics) mutable {
    const RolloutJob& rollout = context.rollout;
    const int64_t taken = context.examples.prompts_taken();
    const std::vector<const Prompt*> prompts = context.examples.next_prompts(
        context.episodes != nullptr ? context.episodes->prompts_wanted()
                                    : rollout.prompts_per_step);
    batch = context.episodes != nullptr
                ? context.episodes->generate(prompts, {progress, first, taken}, metrics)
                : generator.generate(prompts, step, first,
                                     score_as_they_end(context.rewards, progress, prompts,
                                                       rollout.samples_per_prompt));
    first += std::ssize(prompts);
  };
  return with_gather(generator, {generator.phase(), generate});
}

Stages rollout_validation_stages(const StageContext& context) {
  Generator& generator = context.roles.generator();
  const auto generate = [&generator, context, progress = context.rewards.progress()](
                            TrajectoryBatch& batch, Metrics& metrics) {
    std::vector<const Prompt*> prompts;
    for (const Prompt& prompt : context.examples.validation().prompts) prompts.push_back(&prompt);
    batch = context.rollout.has_episodes
                ? context.episodes->generate_for_validation(prompts, progress, metrics)
                : generator.generate_for_validation(
                      prompts, score_as_they_end(context.rewards, progress, prompts,
                                                 context.validation.samples_per_prompt));
  };
  Stages stages = with_gather(generator, {generator.phase(), generate});
  if (!context.rewards.empty() || context.rollout.has_episodes) {
    stages += context.rewards.stages("val/reward/");
  }
  return stages += {std::nullopt, [context](TrajectoryBatch& batch, Metrics& metrics) {
                      detail::report_validation(batch, context.validation, metrics);
                      metrics.set("val/truncated", detail::truncated_share(batch));
                    }};
}

Stage logprobs_stage(Role& role, const std::string& phase, SoftmaxRule rule,
                     Tensor TrajectoryBatch::* column) {
  return {role.inference_phase(phase), [=, &role](TrajectoryBatch& batch, Metrics&) {
            batch.*column = role.logprobs(batch, rule);
          }};
}

Stage old_logprobs_stage(const StageContext& context) {
  if (context.train.exact_rollout) {
    return {std::nullopt,
            [](TrajectoryBatch& batch, Metrics&) { batch.old_logprobs = batch.rollout_logprobs; }};
  }
  return logprobs_stage(context.roles.policy(), "old_logprobs", context.roles.generator().softmax(),
                        &TrajectoryBatch::old_logprobs);
}

int64_t minibatch_count(const StageContext& context) {
  // Only a job that samples can set train.minibatch_samples.
  const int64_t samples = context.rollout.samples_per_step();
  return divide_up(samples, context.train.minibatch_samples.value_or(samples));
}

Stages update_stages(const StageContext& context, Role& role, int64_t step,
                     const ObjectiveFor& objective_for) {
  const UpdatePhases phases = role.update_phases();
  const int64_t count = minibatch_count(context);
  const auto update = std::make_shared<std::optional<Update>>();
  Stages stages;
  for (int64_t i = 0; i < context.train.epochs * count; ++i) {
    stages += {phases.backward, [=, &role](TrajectoryBatch& batch, Metrics& metrics) {
                 const Range minibatch = minibatch_of(batch, i % count, count);
                 update->emplace(role, objective_for(batch, minibatch))
                     .backward(batch, minibatch, metrics);
               }};
    stages +=
        {phases.step, [=](TrajectoryBatch&, Metrics& metrics) { (*update)->step(step, metrics); }};
  }
  return stages;
}

}  // namespace ebb
