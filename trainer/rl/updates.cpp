// The losses of a step, and the updates that they drive.
#include "trainer/rl/loop.h"
#include "trainer/rl/maths.h"

namespace ebb {
namespace {

/// A column that holds each token's share of the minibatch's loss.
Tensor weights_column(const Experience& experience, Range minibatch, Aggregation aggregation) {
  std::vector<int64_t> lengths;
  for (int64_t sample = minibatch.begin; sample < minibatch.end; ++sample) {
    lengths.push_back(experience.response_length(sample));
  }
  Tensor column = at::zeros({experience.response_tokens()}, at::kFloat);
  experience.entries(column, minibatch).copy_(loss_weights(lengths, aggregation));
  return column;
}

Tensor rows_of(const Tensor& values, Range rows) { return values.slice(0, rows.begin, rows.end); }

}  // namespace

RlLoop::Objective RlLoop::policy_objective(const Experience& experience,
                                           const Tensor& own_logprobs) const {
  const auto loss = [&](const Microbatch& batch, const Tally& tally) {
    const Tensor advantages = batch.take(experience.advantages);
    const Tensor old =
        experience.old_logprobs.defined() ? batch.take(experience.old_logprobs) : Tensor();
    const Tensor reference = options_.kl_in == KlPlace::kLoss && kl_coef_ > 0
                                 ? batch.take(experience.reference_logprobs)
                                 : Tensor();
    const Tensor current = at::empty_like(advantages);
    const auto of_chunk = [&](Range rows, const Logprobs& scores) {
      const Tensor now = rows_of(current, rows).copy_(scores.logprob.detach());
      const Tensor before = old.defined() ? rows_of(old, rows) : now;
      Tensor per_token =
          clipped_policy_loss(scores.logprob, before, rows_of(advantages, rows), options_.clip);
      if (options_.entropy_coef > 0) per_token = per_token - scores.entropy * options_.entropy_coef;
      if (reference.defined()) {
        per_token = per_token + estimate_kl(scores.logprob, rows_of(reference, rows),
                                            options_.kl_estimator, options_.kl_clamps) *
                                    kl_coef_;
      }
      const Tensor ratio = (now - before).exp();
      return tally(rows, {per_token, scores.entropy,
                          ratio != ratio.clamp(1 - options_.clip.low, 1 + options_.clip.high)});
    };
    Tensor total = policy_.model.loss(batch.response_states(policy_.model, recompute_),
                                      batch.targets(), rollouts_.softmax(), of_chunk);
    batch.put(own_logprobs, current);
    return total;
  };
  return {{"entropy", "clip_fraction"}, loss};
}

RlLoop::Objective RlLoop::critic_objective(const Experience& experience) const {
  const auto loss = [&](const Microbatch& batch, const Tally& tally) {
    const Tensor values =
        critic_->model.scores(batch.response_states(critic_->model, recompute_)).squeeze(1);
    return tally({0, values.numel()},
                 {clipped_value_loss(values, batch.take(experience.values),
                                     batch.take(experience.returns), options_.value_clip),
                  values});
  };
  return {{"value"}, loss};
}

void RlLoop::update(TrainedRole& role, const UpdatePhases& phases, const Objective& objective,
                    const Experience& experience, Range minibatch, int64_t step, Metrics& metrics) {
  const int64_t measures = std::ssize(objective.measures);
  const Tensor sums = at::zeros({1 + measures}, at::device(training_.device).dtype(at::kFloat));
  {
    const auto scope = runner_.enter(phases.backward);
    const Tensor all_weights = weights_column(experience, minibatch, options_.aggregation);
    const std::vector<Indices> parts = training_.own_part(experience, minibatch);
    for (const Indices& samples : parts) {
      const Microbatch batch(experience, samples, training_.device);
      const Tensor weights = batch.take(all_weights);
      const Tally tally = [&](Range rows, const std::vector<Tensor>& terms) {
        const Tensor loss = terms[0].dot(rows_of(weights, rows));
        for (int64_t i = 0; i <= measures; ++i) {
          sums[i].add_(i == 0 ? loss.detach() : terms[i].detach().sum());
        }
        return loss * role.loss_scale();
      };
      role.backward(objective.loss(batch, tally), /*last_microbatch=*/&samples == &parts.back());
    }
    role.finish_backward();
  }
  const auto scope = runner_.enter(phases.step);
  const std::vector<double> totals = to_vector<double>(training_.world.sum(sums));
  const auto tokens =
      static_cast<double>(experience.offsets[minibatch.end] - experience.offsets[minibatch.begin]);
  metrics.average(role.name() + "/loss", totals[0]);
  for (int64_t i = 0; i < measures; ++i) {
    metrics.average(role.name() + "/" + objective.measures[i], totals[1 + i] / tokens);
  }
  role.step(step, metrics);
}

}  // namespace ebb
