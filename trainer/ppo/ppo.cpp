#include "trainer/ppo/ppo.h"

#include "trainer/ppo/maths.h"

namespace ebb {
namespace {

/// Runs of samples, as even as they can be. The prompts were shuffled already.
std::vector<Range> cut_minibatches(const Job& job) {
  const int64_t samples = job.rollout.samples_per_step();
  const int64_t count = divide_up(samples, job.train.minibatch_samples.value_or(samples));
  std::vector<Range> minibatches(count);
  for (int64_t i = 0; i < count; ++i) minibatches[i] = Range{0, samples}.part(i, count);
  return minibatches;
}

/// A column that holds each token's share of the minibatch's loss.
Tensor weights_column(const Experience& experience, Range minibatch, Aggregation aggregation) {
  std::vector<int64_t> lengths;
  for (int64_t sample = minibatch.begin; sample < minibatch.end; ++sample)
    lengths.push_back(experience.response_length(sample));
  Tensor column = at::zeros({experience.response_tokens()}, at::kFloat);
  experience.entries(column, minibatch).copy_(loss_weights(lengths, aggregation));
  return column;
}

double mean_of(const Tensor& values) { return values.mean(at::kDouble).item<double>(); }

}  // namespace

Ppo::Ppo(PpoPhases phases, JobInputs& inputs, const Stage& stage)
    : job_(stage.job),
      options_(job_.algorithm),
      runner_(stage.runner),
      phases_(std::move(phases)),
      division_{stage.site.world, stage.site.device, job_.train.microbatch_tokens},
      kl_coef_(options_.kl_coef),
      policy_model_(inputs.policy.config, stage.site.options()),
      policy_(PpoPhases::kPolicy, policy_model_, inputs.policy, job_.policy, stage),
      critic_model_(inputs.critic.config, stage.site.options()),
      critic_(PpoPhases::kCritic, critic_model_, inputs.critic, job_.critic, stage),
      reference_model_(inputs.reference.config, stage.site.options()),
      reference_(PpoPhases::kReference, reference_model_, inputs.reference, stage),
      rollouts_(policy_model_, inputs, stage) {
  for (size_t i = 0; i < job_.rewards.size(); ++i) {
    rewards_.emplace_back(job_.rewards[i], inputs.rewards[i], inputs.policy.tokenizer, stage);
  }
}

Experience Ppo::run_step(int64_t step, Metrics& metrics) {
  const std::vector<Range> minibatches = cut_minibatches(job_);
  const int64_t critic_updates = job_.train.epochs * std::ssize(minibatches);
  const int64_t policy_updates = step > options_.critic_warmup_steps ? critic_updates : 0;
  runner_.schedule(phases_.schedule(policy_updates, critic_updates));

  Experience experience = roll_out(step);
  if (PpoPhases::needs_old_logprobs(policy_updates)) {
    experience.old_logprobs = logprobs(phases_.old_logprobs, policy_model_, experience);
  }
  experience.reference_logprobs = logprobs(phases_.reference, reference_model_, experience);
  experience.scores = scores(experience, metrics);
  experience.values = values(experience);
  estimate_advantages(experience, minibatches, metrics);

  const Tensor own_logprobs = division_.empty_column(experience);
  for (int64_t i = 0; i < policy_updates; ++i) {
    update(policy_, phases_.policy, policy_objective(experience, own_logprobs), experience,
           minibatches[i % minibatches.size()], step, metrics);
  }
  for (int64_t i = 0; i < critic_updates; ++i) {
    update(critic_, phases_.critic, critic_objective(experience), experience,
           minibatches[i % minibatches.size()], step, metrics);
  }

  if (!experience.old_logprobs.defined())
    experience.old_logprobs = division_.world.sum(own_logprobs);
  metrics.set("rollout/logprob_gap",
              mean_of((experience.old_logprobs - experience.rollout_logprobs).abs()));
  if (policy_updates == 0) {
    metrics.set("policy/loss", 0.0);
    metrics.set("policy/grad_norm", 0.0);
  }
  return experience;
}

Experience Ppo::roll_out(int64_t step) {
  const auto scope = runner_.enter(phases_.rollout);
  return rollouts_.draw(step);
}

Tensor Ppo::logprobs(const Phase& phase, const LanguageModel& model, const Experience& experience) {
  const auto scope = runner_.enter(phase);
  return division_.column(experience, [&](const Microbatch& batch) {
    return model.logprobs(batch.response_states(model), batch.targets(), rollouts_.softmax())
        .logprob;
  });
}

Tensor Ppo::scores(const Experience& experience, Metrics& metrics) {
  Tensor total = at::zeros({experience.size()}, at::kFloat);
  for (size_t i = 0; i < rewards_.size(); ++i) {
    const auto scope = runner_.enter(phases_.rewards[i]);
    const Tensor scores = rewards_[i].score(experience, division_);
    total.add_(scores, job_.rewards[i].weight);
    if (rewards_.size() > 1) metrics.set(concat("reward/", i), mean_of(scores));
  }
  metrics.set("reward/mean", mean_of(total));
  metrics.set("reward/std", total.std(/*unbiased=*/false).item<double>());
  return total;
}

Tensor Ppo::values(const Experience& experience) {
  const auto scope = runner_.enter(phases_.values);
  return division_.column(experience, [&](const Microbatch& batch) {
    return critic_model_.scores(batch.response_states(critic_model_)).squeeze(1);
  });
}

void Ppo::estimate_advantages(Experience& experience, const std::vector<Range>& minibatches,
                              Metrics& metrics) {
  const Tensor& logprobs =
      experience.old_logprobs.defined() ? experience.old_logprobs : experience.rollout_logprobs;
  const Tensor kl = estimate_kl(logprobs, experience.reference_logprobs, options_.kl_estimator,
                                options_.kl_clamps);
  const Tensor rewards = token_rewards(kl * kl_coef_, experience.scores, experience.offsets);
  experience.advantages = generalized_advantages(rewards, experience.values, experience.offsets,
                                                 options_.gamma, options_.lam);
  experience.returns = experience.advantages + experience.values;
  for (const Range minibatch : minibatches) {
    const Tensor advantages = experience.entries(experience.advantages, minibatch);
    if (options_.whiten_advantages) advantages.copy_(whiten(advantages));
  }

  const double kl_per_response =
      kl.sum(at::kDouble).item<double>() / static_cast<double>(experience.size());
  metrics.set("kl", kl_per_response);
  metrics.set("kl/per_token", mean_of(kl));
  metrics.set("kl/coef", kl_coef_);
  if (options_.kl_target) {
    kl_coef_ = adapt_kl_coef(kl_coef_, kl_per_response, *options_.kl_target, experience.size(),
                             options_.kl_horizon);
  }
}

Ppo::Objective Ppo::policy_objective(const Experience& experience,
                                     const Tensor& own_logprobs) const {
  const auto per_token = [&](const Microbatch& batch) {
    const auto [logprobs, entropy] = policy_model_.logprobs(batch.response_states(policy_model_),
                                                            batch.targets(), rollouts_.softmax());
    const Tensor current = logprobs.detach();
    batch.put(own_logprobs, current);
    const Tensor old =
        experience.old_logprobs.defined() ? batch.take(experience.old_logprobs) : current;
    Tensor loss =
        clipped_policy_loss(logprobs, old, batch.take(experience.advantages), options_.clip) -
        entropy * options_.entropy_coef;
    if (options_.kl_loss_coef > 0) {
      loss = loss + estimate_kl(logprobs, batch.take(experience.reference_logprobs),
                                options_.kl_loss_estimator, options_.kl_clamps) *
                        options_.kl_loss_coef;
    }
    const Tensor ratio = (current - old).exp();
    const Tensor clipped = (ratio < 1 - options_.clip.low) | (ratio > 1 + options_.clip.high);
    return std::vector{loss, entropy, clipped.to(at::kFloat)};
  };
  return {{"entropy", "clip_fraction"}, per_token};
}

Ppo::Objective Ppo::critic_objective(const Experience& experience) const {
  const auto per_token = [&](const Microbatch& batch) {
    const Tensor values = critic_model_.scores(batch.response_states(critic_model_)).squeeze(1);
    return std::vector{clipped_value_loss(values, batch.take(experience.values),
                                          batch.take(experience.returns), options_.value_clip),
                       values};
  };
  return {{"value"}, per_token};
}

void Ppo::update(TrainedRole& role, const UpdatePhases& phases, const Objective& objective,
                 const Experience& experience, Range minibatch, int64_t step, Metrics& metrics) {
  const int64_t measures = std::ssize(objective.measures);
  const Tensor sums = at::zeros({1 + measures}, at::device(division_.device).dtype(at::kFloat));
  {
    const auto scope = runner_.enter(phases.backward);
    const Tensor weights = weights_column(experience, minibatch, options_.aggregation);
    const std::vector<Indices> parts = division_.own_part(minibatch, experience.lengths);
    for (const Indices& samples : parts) {
      const Microbatch batch(experience, samples, division_.device);
      const std::vector<Tensor> terms = objective.per_token(batch);
      const Tensor loss = terms[0].dot(batch.take(weights));
      role.backward(loss, /*last_microbatch=*/&samples == &parts.back());
      const at::NoGradGuard no_grad;
      for (int64_t i = 0; i <= measures; ++i) sums[i].add_(i == 0 ? loss : terms[i].sum());
    }
    role.finish_backward();
  }
  const auto scope = runner_.enter(phases.step);
  const std::vector<double> totals = to_vector<double>(division_.world.sum(sums));
  const auto tokens =
      static_cast<double>(experience.offsets[minibatch.end] - experience.offsets[minibatch.begin]);
  metrics.average(role.name() + "/loss", totals[0]);
  for (int64_t i = 0; i < measures; ++i)
    metrics.average(role.name() + "/" + objective.measures[i], totals[1 + i] / tokens);
  role.step(step, metrics);
}

}  // namespace ebb
