#include "trainer/rl/objectives.h"

#include "trainer/rl/maths.h"

namespace ebb {
namespace {

int64_t tokens_in(const Experience& experience, Range minibatch) {
  return experience.offsets[minibatch.end] - experience.offsets[minibatch.begin];
}

}  // namespace

Objective policy_objective(const LanguageModel& policy, const Experience& experience,
                           Range minibatch, const Job& job, const PolicyTerms& terms) {
  const AlgorithmOptions& options = job.algorithm;
  const auto loss = [&, terms, all_weights = weights_column(experience, minibatch, job)](
                        const Microbatch& batch, const Tensor& states,
                        const Objective::Tally& tally) {
    const Tensor weights = batch.take(all_weights);
    const Tensor advantages = batch.take(experience.advantages);
    const Tensor reference =
        terms.kl_coef > 0 ? batch.take(experience.reference_logprobs) : Tensor();
    Tensor old = experience.old_logprobs.defined() ? batch.take(experience.old_logprobs) : Tensor();
    const Tensor current = at::empty_like(advantages);
    const auto of_chunk = [&](Range rows, const Logprobs& scores) {
      const Tensor now = part_of(current, rows).copy_(scores.logprob.detach());
      const Tensor before = old.defined() ? part_of(old, rows) : now;
      Tensor per_token =
          clipped_policy_loss(scores.logprob, before, part_of(advantages, rows), options.clip);
      if (options.entropy_coef > 0) per_token = per_token - scores.entropy * options.entropy_coef;
      if (reference.defined()) {
        per_token = per_token + estimate_kl(scores.logprob, part_of(reference, rows),
                                            options.kl_estimator, options.kl_clamps) *
                                    terms.kl_coef;
      }
      return tally(
          per_token.dot(part_of(weights, rows)),
          {scores.entropy, is_clipped(now, before, part_of(advantages, rows), options.clip)});
    };

    Tensor total;
    if (options.ratio == Ratio::kSequence && old.defined()) {
      // Each token's ratio takes its response's value, and the tokens' gradients add up to that
      // one's.
      const Logprobs scores = policy.logprobs(states, batch.targets(), terms.softmax);
      old = scores.logprob.detach() - batch.response_means(scores.logprob.detach() - old);
      total = of_chunk({0, current.numel()}, scores);
    } else {
      total = policy.loss(states, batch.targets(), terms.softmax, of_chunk);
    }
    batch.put(terms.own_logprobs, current);
    return total;
  };
  return {{"policy/entropy", "policy/clip_fraction"}, tokens_in(experience, minibatch), loss};
}

Objective critic_objective(const ScalarModel& critic, const Experience& experience, Range minibatch,
                           const Job& job) {
  const auto loss = [&, all_weights = weights_column(experience, minibatch, job)](
                        const Microbatch& batch, const Tensor& states,
                        const Objective::Tally& tally) {
    const Tensor values = critic.scores(states).squeeze(1);
    const Tensor per_token =
        clipped_value_loss(values, batch.take(experience.values), batch.take(experience.returns),
                           job.algorithm.value_clip);
    return tally(per_token.dot(batch.take(all_weights)), {values});
  };
  return {{"critic/value"}, tokens_in(experience, minibatch), loss};
}

}  // namespace ebb
