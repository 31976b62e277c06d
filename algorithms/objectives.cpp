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

Tensor detail::importance_log_ratios(const TrajectoryBatch& batch, const ImportanceRule& rule) {
  Tensor by_token = batch.old_logprobs - batch.rollout_logprobs;
  if (rule.level != ImportanceRule::Level::kSequence) return by_token;
  const std::vector<int64_t> offsets = batch.compact_offsets();
  return batch.expand(
      spread_over_tokens(response_sums(batch.compact(by_token), offsets), offsets).to(at::kFloat));
}

Tensor PolicyLoss::per_token(const Tensor& logprobs, const Tensor& old_logprobs,
                             const Tensor& advantages, ClipRule clip) const {
  return clipped_policy_loss(logprobs, old_logprobs, advantages, clip);
}

Tensor PolicyLoss::clipped(const Tensor& logprobs, const Tensor& old_logprobs,
                           const Tensor& advantages, ClipRule clip) const {
  return is_clipped(logprobs, old_logprobs, advantages, clip);
}

Objective policy_objective(const LanguageModel& policy, const TrajectoryBatch& batch,
                           Range minibatch, const AlgorithmOptions& options, int64_t length_cap,
                           const PolicyTerms& terms) {
  // Without old log-probabilities, the weights by token come from those of this very pass.
  const ImportanceRule& importance = options.importance;
  const bool weighs_late = importance.applies() && !batch.old_logprobs.defined();
  require(!weighs_late || importance.level == ImportanceRule::Level::kToken,
          "importance weights by sequence need the batch's old_logprobs");
  // A weight is not negative, so scaling a token's advantage scales its clipped loss.
  const Tensor all_advantages =
      importance.applies() && !weighs_late
          ? batch.advantages *
                importance_weights(detail::importance_log_ratios(batch, importance), importance)
          : batch.advantages;
  const auto loss =
      [&, terms, weighs_late, all_advantages,
       surrogate = options.policy_loss ? options.policy_loss : std::make_shared<const PolicyLoss>(),
       all_weights = loss_weight_column(batch, minibatch, options.aggregation, length_cap)](
          const Microbatch& microbatch, const Tensor& states, const Objective::Tally& tally) {
        const Tensor weights = microbatch.take(all_weights);
        const Tensor advantages = microbatch.take(all_advantages);
        const Tensor sampled = weighs_late ? microbatch.take(batch.rollout_logprobs) : Tensor();
        const Tensor reference =
            terms.kl_coef > 0 ? microbatch.take(batch.reference_logprobs) : Tensor();
        Tensor old = batch.old_logprobs.defined() ? microbatch.take(batch.old_logprobs) : Tensor();
        const Tensor current = at::empty_like(advantages);
        const auto of_chunk = [&](Range rows, const Logprobs& scores) {
          const Tensor now = part_of(current, rows).copy_(scores.logprob.detach());
          const Tensor before = old.defined() ? part_of(old, rows) : now;
          Tensor own = part_of(advantages, rows);
          if (weighs_late)
            own = own * importance_weights(now - part_of(sampled, rows), options.importance);
          Tensor per_token = surrogate->per_token(scores.logprob, before, own, options.clip);
          if (options.entropy_coef > 0)
            per_token = per_token - scores.entropy * options.entropy_coef;
          if (reference.defined()) {
            per_token = per_token + estimate_kl(scores.logprob, part_of(reference, rows),
                                                options.kl_estimator, options.kl_clamps) *
                                        terms.kl_coef;
          }
          return tally(per_token.dot(part_of(weights, rows)),
                       {scores.entropy, surrogate->clipped(now, before, own, options.clip)});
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
