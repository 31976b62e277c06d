#include "trainer/roles/update.h"

#include <cmath>

#include "trainer/rl/maths.h"
#include "trainer/roles/expert_balance.h"

namespace ebb {
namespace {

/// Adds the loss and the measures to `sums`, on the device.
Role::Head tallying(const Objective& objective, const Tensor& sums, double loss_scale) {
  return [&objective, sums, loss_scale](const Microbatch& batch, const Tensor& states) {
    return objective.loss(batch, states,
                          [&](const Tensor& loss, const std::vector<Tensor>& measures) {
                            if (batch.is_filler()) return loss * 0;
                            sums[0].add_(loss.detach());
                            for (int64_t i = 0; i < std::ssize(measures); ++i)
                              sums[1 + i].add_(measures[i].detach().sum());
                            return loss * loss_scale;
                          });
  };
}

std::vector<double> results(const Role& role, const Objective& objective, const Tensor& sums) {
  std::vector<double> totals = to_vector<double>(role.total(sums));
  for (size_t i = 1; i < totals.size(); ++i) totals[i] /= static_cast<double>(objective.count);
  return totals;
}

}  // namespace

void update(Role& role, const UpdatePhases& phases, const Objective& objective,
            const Experience& experience, Range minibatch, int64_t step, const RunContext& context,
            Metrics& metrics) {
  Training& training = role.training();
  const Tensor sums = role.zeros(1 + std::ssize(objective.measures));
  {
    const auto scope = context.runner.enter(phases.backward);
    const double loss_scale = training.optimizer().loss_scale();
    Role::WatchOf balancing;
    if (const double coef = training.settings().balance_coef; coef > 0) {
      const ExpertBalance balance(role, experience, minibatch);
      metrics.average(role.name() + "/balance_loss", balance.loss());
      balancing = balance.gradient(coef * loss_scale);
    }
    role.backward(experience, minibatch, tallying(objective, sums, loss_scale), balancing);
  }
  const auto scope = context.runner.enter(phases.step);
  const std::vector<double> totals = results(role, objective, sums);
  metrics.average(role.name() + "/loss", totals[0]);
  for (size_t i = 0; i < objective.measures.size(); ++i) {
    metrics.average(objective.measures[i], totals[1 + i]);
  }

  // In fp16, a gradient that overflows while the loss is finite may only need a lower loss scale.
  const bool may_need_lower_scale =
      role.model().dtype() == at::kHalf && std::isfinite(totals[0]) &&
      training.optimizer().loss_scale() > context.job.train.loss_scale.least;
  const int64_t applied = training.optimizer().steps_taken();
  context.stop->allow(false);  // From its first update on, a step has to be completed.
  training.step(step, metrics);
  if (training.optimizer().steps_taken() > applied) {
    training.skipped_in_a_row() = 0;
  } else if (!may_need_lower_scale) {
    ++training.skipped_in_a_row();
  }
}

std::vector<double> measure(Role& role, const Objective& objective, const Experience& experience) {
  const Tensor sums = role.zeros(1 + std::ssize(objective.measures));
  role.forward(experience, {0, experience.size()}, tallying(objective, sums, 1));
  return results(role, objective, sums);
}

Tensor weights_column(const Experience& experience, Range minibatch, const Job& job) {
  std::vector<int64_t> entries;
  std::vector<int64_t> lengths(minibatch.size());
  for (int64_t sample = minibatch.begin; sample < minibatch.end; ++sample) {
    for (int64_t entry = experience.offsets[sample]; entry < experience.offsets[sample + 1];
         ++entry) {
      if (!experience.counted.empty() && !experience.counted[entry]) continue;
      entries.push_back(entry);
      ++lengths[sample - minibatch.begin];
    }
  }
  return at::zeros({experience.response_tokens()}, at::kFloat)
      .index_copy_(0, at::tensor(entries),
                   loss_weights(lengths, job.algorithm.aggregation, job.rollout.max_new_tokens));
}

}  // namespace ebb
