#include "algorithms/stages.h"

#include "algorithms/rollout_statistics.h"

namespace ebb {
namespace {

Stages with_gather(Generator& generator, const Stage& rollout) {
  Stages stages;
  if (const auto phase = generator.gather_phase()) {
    stages += {phase, [&generator](TrajectoryBatch&, Metrics&) { generator.gather(); }};
  }
  return stages += rollout;
}

}  // namespace

Stages rollout_stages(const StageContext& context, int64_t step) {
  Generator& generator = context.roles.generator();
  const auto generate = [&generator, context, step, taken = int64_t{0}](TrajectoryBatch& batch,
                                                                        Metrics&) mutable {
    const int64_t count = context.rollout.prompts_per_step;
    batch = generator.generate(context.examples.next_prompts(count), step, taken);
    taken += count;
  };
  return with_gather(generator, {generator.phase(), generate});
}

Stages rollout_validation_stages(const StageContext& context) {
  Generator& generator = context.roles.generator();
  const auto generate = [&generator, context](TrajectoryBatch& batch, Metrics&) {
    std::vector<const Prompt*> prompts;
    for (const Prompt& prompt : context.examples.validation().prompts) prompts.push_back(&prompt);
    batch = generator.generate_for_validation(prompts);
  };
  Stages stages = with_gather(generator, {generator.phase(), generate});
  if (!context.rewards.empty()) stages += context.rewards.stages("val/reward/");
  return stages += {std::nullopt, [context](TrajectoryBatch& batch, Metrics& metrics) {
                      detail::report_validation(batch, context.validation, metrics);
                      metrics.set("val/truncated", detail::truncated_share(batch));
                    }};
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
