#include "algorithms/supervised_step.h"

namespace ebb::detail {

Stages Supervised::stages(const StageContext& context, int64_t step) {
  Role& policy = context.roles.policy();
  const auto load = [this, &policy, context, step](TrajectoryBatch& batch, Metrics& metrics) {
    batch = batch_of(policy, context.examples.train(),
                     context.examples.indices_for(step, context.train.examples_per_step));
    // Every job has these metrics, so that one dashboard serves all.
    for (const char* name : {"reward/mean", "kl", "rollout/logprob_gap"}) metrics.set(name, 0.0);
  };
  Stages stages = {{std::nullopt, load}};
  stages += column_stages(context);
  return stages +=
         update_stages(context, policy, step, [this, &policy](const TrajectoryBatch& batch, Range) {
           return objective(policy, batch);
         });
}

Stages Supervised::validation_stages(const StageContext& context) {
  Role& policy = context.roles.policy();
  const auto load = [this, &policy, context](TrajectoryBatch& batch, Metrics&) {
    const Examples& examples = context.examples.validation();
    batch = batch_of(policy, examples, all_indices(examples.size()));
  };
  const auto validate = [this, &policy](TrajectoryBatch& batch, Metrics& metrics) {
    const Objective measured = objective(policy, batch);
    const std::vector<double> totals = measure(policy, measured, batch);
    metrics.set("val/loss", totals[0]);
    for (size_t i = 0; i < measured.measures.size(); ++i) {
      const std::string& name = measured.measures[i];
      metrics.set("val/" + (name.starts_with("policy/") ? name.substr(name.find('/') + 1) : name),
                  totals[1 + i]);
    }
  };
  Stages stages = {{std::nullopt, load}};
  stages += column_stages(context);
  return stages += {policy.inference_phase("validation"), validate};
}

}  // namespace ebb::detail
