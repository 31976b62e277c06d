#include "algorithms/objectives.h"

#include "algorithms/maths.h"

namespace ebb {

Tensor loss_weight_column(const TrajectoryBatch& batch, Range minibatch, Aggregation aggregation,
                          int64_t length_cap) {
  std::vector<int64_t> lengths(batch.size());
  for (int64_t i = minibatch.begin; i < minibatch.end; ++i) {
    lengths[i] = batch.loss_tokens({i, i + 1});
  }
  const Tensor compact = at::zeros({batch.loss_tokens()}, at::kFloat);
  compact.narrow(0, batch.loss_tokens({0, minibatch.begin}), batch.loss_tokens(minibatch))
      .copy_(loss_weights(lengths, aggregation, length_cap));
  return batch.expand(compact);
}

Objective policy_objective(const LanguageModel& policy, const TrajectoryBatch& batch,
                           Range minibatch, const AlgorithmOptions& options, int64_t length_cap,
                           const PolicyTerms& terms) {
  const auto loss =
      [&, terms,
       all_weights = loss_weight_column(batch, minibatch, options.aggregation, length_cap)](
          const Microbatch& microbatch, const Tensor& states, const Objective::Tally& tally) {
        const Tensor weights = microbatch.take(all_weights);
        const Tensor advantages = microbatch.take(batch.advantages);
        const Tensor reference =
            terms.kl_coef > 0 ? microbatch.take(batch.reference_logprobs) : Tensor();
        Tensor old = batch.old_logprobs.defined() ? microbatch.take(batch.old_logprobs) : Tensor();
        const Tensor current = at::empty_like(advantages);
        const auto of_chunk = [&](Range rows, const Logprobs& scores) {
          const Tensor now = part_of(current, rows).copy_(scores.logprob.detach());
          const Tensor before = old.defined() ? part_of(old, rows) : now;
          Tensor per_token =
              clipped_policy_loss(scores.logprob, before, part_of(advantages, rows), options.clip);
          if (options.entropy_coef > 0)
            per_token = per_token - scores.entropy * options.entropy_coef;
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
          const Logprobs scores = policy.logprobs(states, microbatch.targets(), terms.softmax);
          old = scores.logprob.detach() - microbatch.response_means(scores.logprob.detach() - old);
          total = of_chunk({0, current.numel()}, scores);
        } else {
          total = policy.loss(states, microbatch.targets(), terms.softmax, of_chunk);
        }
        microbatch.put(terms.own_logprobs, current);
        return total;
      };
  return {{"policy/entropy", "policy/clip_fraction"}, batch.loss_tokens(minibatch), loss};
}

Objective critic_objective(const ScalarModel& critic, const TrajectoryBatch& batch, Range minibatch,
                           const AlgorithmOptions& options, int64_t length_cap) {
  const auto loss =
      [&, all_weights = loss_weight_column(batch, minibatch, options.aggregation, length_cap)](
          const Microbatch& microbatch, const Tensor& states, const Objective::Tally& tally) {
        const Tensor values = critic.scores(states).squeeze(1);
        const Tensor per_token =
            clipped_value_loss(values, microbatch.take(batch.values),
                               microbatch.take(batch.returns), options.value_clip);
        return tally(per_token.dot(microbatch.take(all_weights)), {values});
      };
  return {{"critic/value"}, batch.loss_tokens(minibatch), loss};
}

}  // namespace ebb
