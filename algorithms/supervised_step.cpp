#include "algorithms/supervised_step.h"

namespace ebb::detail {

LossBySource::LossBySource(const Examples& examples, const Indices& chosen,
                           const TrajectoryBatch& batch, Unit unit)
    : unit_(unit), group_size_(batch.groups.front().size()) {
  if (examples.sources.empty()) return;
  std::map<std::string, Tensor> columns;
  for (size_t i = 0; i < chosen.size(); ++i) {
    const std::string& name = examples.source_of(chosen[i]).name;
    if (counts_[name]++ == 0) columns[name] = at::zeros({batch.response_tokens()}, at::kFloat);
    const Tensor own = batch.entries(columns[name], batch.groups[i]);
    (unit == Unit::kToken ? own : own[0]).fill_(1);
  }
  // An Objective divides a measure by the units of the whole batch.
  const int64_t units = unit == Unit::kToken ? batch.loss_tokens() : std::ssize(chosen);
  for (const auto& [name, column] : columns)
    columns_.push_back(column * units / batch.compact(column).sum());
}

void LossBySource::report_counts(const std::string& prefix, Metrics& metrics) const {
  for (const auto& [name, count] : counts_)
    metrics.set(concat(prefix, "source/", name, "/examples"), count);
}

std::vector<std::string> LossBySource::after(std::vector<std::string> names) const {
  for (const auto& [name, count] : counts_) names.push_back(concat("source/", name, "/loss"));
  return names;
}

Tensor LossBySource::factors(const Microbatch& microbatch) const {
  std::vector<Tensor> rows;
  for (const Tensor& column : columns_) {
    const Tensor own = microbatch.take(column);
    rows.push_back(unit_ == Unit::kToken
                       ? own
                       : microbatch.response_sums(own).view({-1, group_size_}).select(1, 0));
  }
  return rows.empty() ? Tensor() : at::stack(rows);
}

std::vector<Tensor> LossBySource::after(std::vector<Tensor> measures, const Tensor& losses,
                                        const Tensor& factors, Range rows) {
  if (!factors.defined()) return measures;
  for (const Tensor& row : part_of(factors, rows, 1).unbind())
    measures.push_back(row * losses.detach());
  return measures;
}

Stage Supervised::load_stage(const Role& policy, const Examples& examples,
                             std::function<Indices()> choose, const std::string& prefix) {
  return {std::nullopt, [this, &policy, &examples, choose = std::move(choose), prefix](
                            TrajectoryBatch& batch, Metrics& metrics) {
            const Indices chosen = choose();
            batch = batch_of(policy, examples, chosen);
            using Unit = LossBySource::Unit;
            by_source_ = {examples, chosen, batch,
                          kind_ == ExampleKind::kDemonstrations ? Unit::kToken : Unit::kExample};
            by_source_.report_counts(prefix, metrics);
          }};
}

Stages Supervised::stages(const StageContext& context, int64_t step) {
  Role& policy = context.roles.policy();
  const auto choose = [context, step] {
    return context.examples.indices_for(step, context.train.examples_per_step);
  };
  Stages stages = {load_stage(policy, context.examples.train(), choose, "")};
  stages += {std::nullopt, [](TrajectoryBatch&, Metrics& metrics) {
               // Every job has these metrics, so that one dashboard serves all.
               for (const char* name : {"reward/mean", "kl", "rollout/logprob_gap"})
                 metrics.set(name, 0.0);
             }};
  stages += column_stages(context);
  return stages +=
         update_stages(context, policy, step, [this, &policy](const TrajectoryBatch& batch, Range) {
           return objective(policy, batch);
         });
}

Stages Supervised::validation_stages(const StageContext& context) {
  Role& policy = context.roles.policy();
  const Examples& examples = context.examples.validation();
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
  Stages stages = {
      load_stage(policy, examples, [&examples] { return all_indices(examples.size()); }, "val/")};
  stages += column_stages(context);
  return stages += {policy.inference_phase("validation"), validate};
}

}  // namespace ebb::detail
