#include "roles/update.h"

#include <cmath>

#include "roles/expert_balance.h"

namespace ebb {
namespace {

/// Adds the loss and the measures to `sums`, on the device.
Role::Head tallying(const Objective& objective, const Tensor& sums, double loss_scale) {
  return [&objective, sums, loss_scale](const Microbatch& microbatch, const Tensor& states) {
    return objective.loss(microbatch, states,
                          [&](const Tensor& loss, const std::vector<Tensor>& measures) {
                            if (microbatch.is_filler()) return loss * 0;
                            sums[0].add_(loss.detach());
                            for (int64_t i = 0; i < std::ssize(measures); ++i)
                              sums[1 + i].add_(measures[i].detach().sum());
                            return loss * loss_scale;
                          });
  };
}

std::vector<double> results(const Role& role, const Objective& objective, const Tensor& sums) {
  std::vector<double> totals = to_vector<double>(role.total(sums));
  const auto count = static_cast<double>(std::max<int64_t>(objective.count, 1));
  for (size_t i = 1; i < totals.size(); ++i) totals[i] /= count;
  return totals;
}

}  // namespace

void Update::backward(const TrajectoryBatch& batch, Range minibatch, Metrics& metrics) {
  Training& training = role_.training();
  sums_ = role_.zeros(1 + std::ssize(objective_.measures));
  const double loss_scale = training.optimizer().loss_scale();
  Role::WatchOf balancing;
  if (const double coef = training.settings().balance_coef; coef > 0) {
    const ExpertBalance balance(role_, batch, minibatch);
    metrics.average(role_.name() + "/balance_loss", balance.loss());
    balancing = balance.gradient(coef * loss_scale);
  }
  prefetch_ = role_.runtime().runner.prefetch_moments(role_.name(), training.optimizer());
  role_.backward(batch, minibatch, tallying(objective_, sums_, loss_scale), balancing);
}

void Update::step(int64_t job_step, Metrics& metrics) {
  Training& training = role_.training();
  const std::vector<double> totals = results(role_, objective_, sums_);
  metrics.average(role_.name() + "/loss", totals[0]);
  for (size_t i = 0; i < objective_.measures.size(); ++i) {
    metrics.average(objective_.measures[i], totals[1 + i]);
  }

  // In fp16, a gradient that overflows while the loss is finite may only need a lower loss scale.
  const bool may_need_lower_scale =
      role_.model().dtype() == at::kHalf && std::isfinite(totals[0]) &&
      training.optimizer().loss_scale() > role_.options().train.loss_scale.least;
  const int64_t applied = training.optimizer().steps_taken();
  role_.runtime().stop->allow(false);  // From its first update on, a step has to be completed.
  training.step(job_step, metrics);
  prefetch_.reset();
  if (training.optimizer().steps_taken() > applied) {
    training.skipped_in_a_row() = 0;
  } else if (!may_need_lower_scale) {
    ++training.skipped_in_a_row();
  }
}

std::vector<double> measure(Role& role, const Objective& objective, const TrajectoryBatch& batch) {
  const Tensor sums = role.zeros(1 + std::ssize(objective.measures));
  role.forward(batch, {0, batch.size()}, tallying(objective, sums, 1));
  return results(role, objective, sums);
}

}  // namespace ebb
