#include "trainer/rl/loop.h"

#include "core/log.h"
#include "trainer/rl/advantages.h"
#include "trainer/rl/maths.h"
#include "trainer/rl/objectives.h"
#include "trainer/step_report.h"

namespace ebb {
namespace {

double mean_of(const Tensor& values) { return values.mean(at::kDouble).item<double>(); }

Experience experience_of(const Samples& samples, int64_t group) {
  Experience experience;
  std::vector<float> logprobs;
  for (auto first = samples.begin(); first != samples.end(); first += group) {
    std::vector<TokenSpan> responses;
    for (const Sample& sample : std::span(first, group)) {
      responses.emplace_back(sample.response);
      logprobs.insert(logprobs.end(), sample.logprobs.begin(), sample.logprobs.end());
    }
    experience.add_group(first->prompt->tokens, responses);
  }
  experience.rollout_logprobs = at::tensor(logprobs);
  return experience;
}

}  // namespace

RlLoop::RlLoop(const RunContext& context)
    : context_(context),
      job_(context.job),
      options_(job_.algorithm),
      phases_(context.phases),
      order_(context.inputs.order(job_)),
      kl_coef_(options_.kl_coef),
      rewards_(context),
      policy_(JobPhases::kPolicy, context.inputs.policy, context, &job_.policy),
      rollouts_(policy_, context),
      reference_(policy_, context) {
  if (context.inputs.critic)
    critic_.emplace(JobPhases::kCritic, *context.inputs.critic, context, &job_.critic);
}

Json RlLoop::state() const { return {{"prompts_drawn", prompts_drawn_}, {"kl_coef", kl_coef_}}; }

void RlLoop::restore(const Json& state) {
  prompts_drawn_ = state.at("prompts_drawn");
  kl_coef_ = state.at("kl_coef");
}

std::vector<Role*> RlLoop::trained_roles() {
  if (critic_) return {&policy_.role, &critic_->role};
  return {&policy_.role};
}

int64_t RlLoop::policy_updates(int64_t step) const {
  return step > options_.critic_warmup_steps ? job_.train.epochs * job_.minibatches() : 0;
}

int64_t RlLoop::critic_updates() const {
  return critic_ ? job_.train.epochs * job_.minibatches() : 0;
}

StepOutcome RlLoop::run_step(int64_t step, Metrics& metrics) {
  Samples samples;
  if (options_.filter_groups) {
    samples = draw_varied_groups(step, metrics);
  } else {
    context_.runner.schedule(phases_.drawing());
  }
  context_.runner.schedule(phases_.learning(policy_updates(step), critic_updates()));
  if (!options_.filter_groups) samples = draw(step, 0);

  Experience experience = experience_of(samples, job_.rollout.samples_per_prompt);
  if (JobPhases::needs_old_logprobs(policy_updates(step))) {
    experience.old_logprobs = old_logprobs(experience);
  }
  if (phases_.reference) {
    experience.reference_logprobs = reference_.logprobs(experience, rollouts_.softmax());
  }
  if (!options_.filter_groups) rewards_.score(samples, "reward/", metrics);
  if (critic_) experience.values = values(experience);
  learn(experience, rewards_of(samples, experience, metrics), step, metrics);

  metrics.set("rollout/logprob_gap",
              mean_of((experience.old_logprobs - experience.rollout_logprobs).abs()));
  metrics.set("rollout/response_tokens", static_cast<double>(experience.response_tokens()) /
                                             static_cast<double>(experience.size()));
  health_.report(samples, step, metrics);
  report_and_adapt_kl(experience, metrics);
  return {std::ssize(experience.tokens), flops(experience, step),
          sample_lines(samples, step, job_, context_.inputs.policy.tokenizer)};
}

Samples RlLoop::draw(int64_t step, int64_t round) {
  std::vector<const Prompt*> prompts(job_.rollout.prompts_per_step);
  for (const Prompt*& prompt : prompts) {
    prompt = &context_.inputs.data.train.prompts[order_.at(prompts_drawn_++)];
  }
  return rollouts_.draw(prompts, step, round * std::ssize(prompts));
}

/// A group whose scores are equal has no advantages, and so teaches nothing.
Samples RlLoop::draw_varied_groups(int64_t step, Metrics& metrics) {
  const int64_t group = job_.rollout.samples_per_prompt;
  const int64_t wanted = job_.rollout.samples_per_step();
  Samples varied;
  Samples equal;
  int64_t round = 0;
  for (; round < options_.max_rounds && std::ssize(varied) < wanted; ++round) {
    context_.runner.schedule(phases_.drawing());
    context_.runner.schedule(phases_.rewards);
    Samples drawn = draw(step, round);
    rewards_.score(drawn, "reward/", metrics);
    for (auto first = drawn.begin(); first != drawn.end(); first += group) {
      const bool same =
          std::ranges::count(std::span(first, group), first->score, &Sample::score) == group;
      Samples& list = same ? equal : varied;
      list.insert(list.end(), first, first + group);
    }
  }
  metrics.set("rollout/rounds", round);
  metrics.set("rollout/equal_groups",
              static_cast<double>(equal.size()) / static_cast<double>(round * wanted));
  if (std::ssize(varied) < wanted) {
    log::warning("step ", step, ": ", round, " rounds gave only ", std::ssize(varied) / group,
                 " groups with unequal scores, so equal ones fill the step");
    varied.insert(varied.end(), equal.begin(), equal.end());
  }
  varied.resize(wanted);
  return varied;
}

Tensor RlLoop::old_logprobs(const Experience& experience) {
  const auto scope = context_.runner.enter(phases_.old_logprobs);
  return logprobs_column(policy_, experience, rollouts_.softmax());
}

Tensor RlLoop::values(const Experience& experience) {
  const auto scope = context_.runner.enter(*phases_.values);
  return critic_->role.column(experience, [&](const Microbatch& /*batch*/, const Tensor& states) {
    return critic_->model.scores(states).squeeze(1);
  });
}

Tensor RlLoop::kl_of(const Tensor& logprobs, const Experience& experience) const {
  if (!phases_.reference) return at::zeros_like(logprobs);
  return estimate_kl(logprobs, experience.reference_logprobs, options_.kl_estimator,
                     options_.kl_clamps);
}

/// Each token's: its KL penalty, and at a response's end the score and the penalty for length.
Tensor RlLoop::rewards_of(const Samples& samples, const Experience& experience,
                          Metrics& metrics) const {
  const int64_t cap = job_.rollout.max_new_tokens;
  const int64_t buffer =
      options_.overlong_buffer.value_or(options_.name == Algorithm::kDapo ? cap / 5 : 0);
  std::vector<float> scores;
  for (const Sample& sample : samples) {
    const double overlong =
        options_.overlong_penalty * overlong_reward(std::ssize(sample.response), cap, buffer);
    if (buffer > 0) metrics.average("reward/overlong", overlong);
    scores.push_back(sample.score + static_cast<float>(overlong));
  }
  const Tensor& logprobs =
      experience.old_logprobs.defined() ? experience.old_logprobs : experience.rollout_logprobs;
  const Tensor penalties = options_.kl_in == KlPlace::kReward
                               ? kl_of(logprobs, experience) * kl_coef_
                               : at::zeros_like(logprobs);
  return token_rewards(penalties, at::tensor(scores), experience.offsets);
}

void RlLoop::learn(Experience& experience, const Tensor& rewards, int64_t step, Metrics& metrics) {
  // Runs of samples, as even as they can be. The prompts were shuffled already.
  const int64_t count = job_.minibatches();
  std::vector<Range> minibatches(count);
  for (int64_t i = 0; i < count; ++i) minibatches[i] = Range{0, experience.size()}.part(i, count);
  estimate_advantages(experience, rewards, minibatches, options_);

  const PolicyTerms terms{rollouts_.softmax(), options_.kl_in == KlPlace::kLoss ? kl_coef_ : 0,
                          policy_.role.zeros(experience.response_tokens())};
  if (policy_updates(step) == 0) {
    metrics.set("policy/loss", 0.0);
    metrics.set("policy/grad_norm", 0.0);
  }
  for (int64_t i = 0; i < policy_updates(step); ++i) {
    const Range minibatch = minibatches[i % count];
    update(policy_.role, phases_.policy,
           policy_objective(policy_.model, experience, minibatch, job_, terms), experience,
           minibatch, step, context_, metrics);
  }
  for (int64_t i = 0; i < critic_updates(); ++i) {
    const Range minibatch = minibatches[i % count];
    update(critic_->role, phases_.critic,
           critic_objective(critic_->model, experience, minibatch, job_), experience, minibatch,
           step, context_, metrics);
  }
  if (!experience.old_logprobs.defined())
    experience.old_logprobs = policy_.role.total(terms.own_logprobs);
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

void RlLoop::validate(Metrics& metrics) {
  std::vector<const Prompt*> prompts;
  prompts.reserve(context_.inputs.data.validation.prompts.size());
  for (const Prompt& prompt : context_.inputs.data.validation.prompts) prompts.push_back(&prompt);
  context_.runner.schedule(phases_.drawing());
  context_.runner.schedule(phases_.rewards);
  Samples samples = rollouts_.draw_for_validation(prompts);
  rewards_.score(samples, "val/reward/", metrics);
  record_passes(samples, job_.validation, metrics);
  metrics.set("val/truncated", detail::truncated_share(samples));
}

double RlLoop::flops(const Experience& experience, int64_t step) const {
  const PassShape pass = pass_shape(experience);
  const auto passes_of = [&](int64_t updates) {
    return updates > 0 ? 3.0 * static_cast<double>(job_.train.epochs) : 0;
  };
  const JobInputs& inputs = context_.inputs;
  const double rollout_and_old = JobPhases::needs_old_logprobs(policy_updates(step)) ? 2 : 1;
  double total = (rollout_and_old + passes_of(policy_updates(step))) *
                 pass.flops(inputs.policy.config, /*language_head=*/true);
  if (phases_.reference) {
    total += pass.flops((inputs.reference ? *inputs.reference : inputs.policy).config,
                        /*language_head=*/true);
  }
  if (critic_) {
    total += (1 + passes_of(critic_updates())) *
             pass.flops(inputs.critic->config, /*language_head=*/false);
  }
  for (const auto& reward : inputs.rewards) {
    total += reward ? pass.flops(reward->config, /*language_head=*/false) : 0;
  }
  return total;
}

}  // namespace ebb
