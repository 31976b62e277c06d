// A step from rollout to advantages. updates.cpp has what follows.
#include "trainer/rl/loop.h"

#include "model/flops.h"
#include "trainer/rl/maths.h"

namespace ebb {
namespace {

double mean_of(const Tensor& values) { return values.mean(at::kDouble).item<double>(); }

}  // namespace

RlLoop::RlLoop(JobInputs& inputs, const Stage& stage)
    : job_(stage.job),
      inputs_(inputs),
      options_(job_.algorithm),
      runner_(stage.runner),
      phases_(job_),
      scoring_{stage.site.world, stage.site.device, stage.sizes.scoring_tokens},
      training_{stage.site.world, stage.site.device, stage.sizes.microbatch_tokens},
      recompute_(stage.sizes.recompute),
      kl_coef_(options_.kl_coef),
      policy_(RlPhases::kPolicy, inputs.policy, stage, job_.policy),
      rollouts_(policy_.model, inputs, stage) {
  if (inputs.critic) critic_.emplace(RlPhases::kCritic, *inputs.critic, stage, job_.critic);
  if (inputs.reference) reference_.emplace(RlPhases::kReference, *inputs.reference, stage);
  for (size_t i = 0; i < job_.rewards.size(); ++i) {
    rewards_.push_back(make_reward(i, inputs, stage));
  }
}

int64_t RlLoop::policy_updates(int64_t step) const {
  return step > options_.critic_warmup_steps ? job_.train.epochs * job_.minibatches() : 0;
}

int64_t RlLoop::critic_updates() const {
  return critic_ ? job_.train.epochs * job_.minibatches() : 0;
}

Experience RlLoop::run_step(int64_t step, Metrics& metrics) {
  // Runs of samples, as even as they can be. The prompts were shuffled already.
  const int64_t count = job_.minibatches();
  std::vector<Range> minibatches(count);
  for (int64_t i = 0; i < count; ++i) {
    minibatches[i] = Range{0, job_.rollout.samples_per_step()}.part(i, count);
  }
  runner_.schedule(phases_.schedule(policy_updates(step), critic_updates()));

  Experience experience = roll_out(step);
  if (RlPhases::needs_old_logprobs(policy_updates(step))) {
    experience.old_logprobs = logprobs(phases_.old_logprobs, policy_.model, experience);
  }
  if (reference_) {
    experience.reference_logprobs = logprobs(*phases_.reference, reference_->model, experience);
  }
  experience.scores = scores(experience, metrics);
  if (critic_) experience.values = values(experience);
  estimate_advantages(experience, minibatches);

  const Tensor own_logprobs = training_.empty_column(experience);
  for (int64_t i = 0; i < policy_updates(step); ++i) {
    update(policy_.role, phases_.policy, policy_objective(experience, own_logprobs), experience,
           minibatches[i % count], step, metrics);
  }
  for (int64_t i = 0; i < critic_updates(); ++i) {
    update(critic_->role, phases_.critic, critic_objective(experience), experience,
           minibatches[i % count], step, metrics);
  }

  if (!experience.old_logprobs.defined()) {
    experience.old_logprobs = training_.world.sum(own_logprobs);
  }
  metrics.set("rollout/logprob_gap",
              mean_of((experience.old_logprobs - experience.rollout_logprobs).abs()));
  report_and_adapt_kl(experience, metrics);
  if (policy_updates(step) == 0) {
    metrics.set("policy/loss", 0.0);
    metrics.set("policy/grad_norm", 0.0);
  }
  return experience;
}

Experience RlLoop::roll_out(int64_t step) {
  const auto scope = runner_.enter(phases_.rollout);
  return rollouts_.draw(step);
}

Tensor RlLoop::logprobs(const Phase& phase, const LanguageModel& model,
                        const Experience& experience) {
  const auto scope = runner_.enter(phase);
  return scoring_.column(experience, [&](const Microbatch& batch) {
    return model.logprobs(batch.response_states(model), batch.targets(), rollouts_.softmax())
        .logprob;
  });
}

Tensor RlLoop::scores(const Experience& experience, Metrics& metrics) {
  Tensor total = at::zeros({experience.size()}, at::kFloat);
  for (size_t i = 0; i < rewards_.size(); ++i) {
    const auto scope = runner_.enter(phases_.rewards[i]);
    const Tensor scores = rewards_[i]->score(experience, scoring_);
    total.add_(scores, job_.rewards[i].weight);
    if (rewards_.size() > 1) metrics.set(concat("reward/", i), mean_of(scores));
  }
  metrics.set("reward/mean", mean_of(total));
  metrics.set("reward/std", total.std(/*unbiased=*/false).item<double>());
  return total;
}

Tensor RlLoop::values(const Experience& experience) {
  const auto scope = runner_.enter(*phases_.values);
  return scoring_.column(experience, [&](const Microbatch& batch) {
    return critic_->model.scores(batch.response_states(critic_->model)).squeeze(1);
  });
}

Tensor RlLoop::kl_of(const Tensor& logprobs, const Experience& experience) const {
  if (!reference_) return at::zeros_like(logprobs);
  return estimate_kl(logprobs, experience.reference_logprobs, options_.kl_estimator,
                     options_.kl_clamps);
}

void RlLoop::estimate_advantages(Experience& experience,
                                 const std::vector<Range>& minibatches) const {
  const Tensor& logprobs =
      experience.old_logprobs.defined() ? experience.old_logprobs : experience.rollout_logprobs;
  const Tensor penalties = options_.kl_in == KlPlace::kReward
                               ? kl_of(logprobs, experience) * kl_coef_
                               : at::zeros_like(logprobs);
  const Tensor rewards = token_rewards(penalties, experience.scores, experience.offsets);
  if (critic_) {
    experience.advantages = generalized_advantages(rewards, experience.values, experience.offsets,
                                                   options_.gamma, options_.lam);
    experience.returns = experience.advantages + experience.values;
  } else {
    const Tensor of_samples = group_advantages(response_sums(rewards, experience.offsets),
                                               experience.groups, options_.group_epsilon);
    experience.advantages = spread_over_tokens(of_samples, experience.offsets);
  }
  for (const Range minibatch : minibatches) {
    const Tensor advantages = experience.entries(experience.advantages, minibatch);
    if (options_.whiten_advantages) advantages.copy_(whiten(advantages));
  }
}

void RlLoop::report_and_adapt_kl(const Experience& experience, Metrics& metrics) {
  const Tensor kl = kl_of(experience.old_logprobs, experience);
  const double per_response = mean_of(response_sums(kl, experience.offsets));
  metrics.set("kl", per_response);
  metrics.set("kl/per_token", mean_of(kl));
  metrics.set("kl/coef", kl_coef_);
  if (options_.kl_target) {
    kl_coef_ = adapt_kl_coef(kl_coef_, per_response, *options_.kl_target, experience.size(),
                             options_.kl_horizon);
  }
}

double RlLoop::flops(const Experience& experience, int64_t step) const {
  PassShape pass{.response_tokens = experience.response_tokens()};
  for (int64_t sample = 0; sample < experience.size(); ++sample) {
    pass.add(experience.shared[sample], experience.lengths[sample] - 1);
  }
  const auto passes_of = [&](int64_t updates) {
    return updates > 0 ? 3.0 * static_cast<double>(job_.train.epochs) : 0;
  };
  const double rollout_and_old = RlPhases::needs_old_logprobs(policy_updates(step)) ? 2 : 1;
  double total = (rollout_and_old + passes_of(policy_updates(step))) *
                 pass.flops(inputs_.policy.config, /*language_head=*/true);
  if (reference_) total += pass.flops(inputs_.reference->config, /*language_head=*/true);
  if (critic_) {
    total += (1 + passes_of(critic_updates())) *
             pass.flops(inputs_.critic->config, /*language_head=*/false);
  }
  for (const auto& reward : inputs_.rewards) {
    total += reward ? pass.flops(reward->config, /*language_head=*/false) : 0;
  }
  return total;
}

}  // namespace ebb
