#include "algorithms/policy_gradient.h"

#include "algorithms/advantages.h"
#include "algorithms/group_filter.h"
#include "algorithms/maths.h"
#include "algorithms/objectives.h"
#include "algorithms/rollout_statistics.h"
#include "algorithms/stages.h"

namespace ebb::detail {
namespace {

/// The mean over the tokens in the loss, or 0 if there are none.
double token_mean(const TrajectoryBatch& batch, const Tensor& column) {
  return batch.loss_tokens() > 0 ? batch.compact(column).mean(at::kDouble).item<double>() : 0;
}

void mask_truncated(TrajectoryBatch& batch) {
  batch.loss_mask.resize(batch.response_tokens(), true);
  for (int64_t i = 0; i < batch.size(); ++i) {
    if (batch.finish_reasons[i] != FinishReason::kLength) continue;
    std::fill_n(batch.loss_mask.begin() + batch.offsets[i], batch.response_length(i), false);
  }
}

Stage values_stage(Role& critic) {
  return {critic.inference_phase("values"),
          [&critic](TrajectoryBatch& batch, Metrics&) { batch.values = critic.values(batch); }};
}

class PolicyGradient : public TrainingAlgorithm {
 public:
  PolicyGradient(const AlgorithmOptions& options, bool names_reference)
      : options_(options),
        has_reference_(options.kl_coef > 0 || names_reference),
        kl_coef_(options.kl_coef) {}

  std::vector<RoleSpec> roles() const override {
    std::vector<RoleSpec> roles = {
        {.name = kPolicyRole, .trained = true, .idle_steps = options_.critic_warmup_steps}};
    if (options_.has_critic()) {
      roles.push_back(
          {.name = kCriticRole, .head = HeadKind::kScalar, .trained = true, .training_only = true});
    }
    if (has_reference_) roles.push_back({.name = kReferenceRole, .training_only = true});
    return roles;
  }

  Stages stages(const StageContext& context, int64_t step) override {
    Role* reference = context.roles.find(kReferenceRole);
    Role* critic = context.roles.find(kCriticRole);
    const SoftmaxRule softmax = context.roles.generator().softmax();
    const bool warms_up = step <= options_.critic_warmup_steps;
    // A critic warm-up step has no policy update, so it needs the pass to report
    // rollout/logprob_gap.
    const bool has_old_logprobs = warms_up || needs_old_logprobs(context);

    Stages stages = rollout_stages(context, step);
    if (options_.filter_groups) {
      stages += context.rewards.stages();
      stages += group_filter_stage(context.rollout.prompts_per_step, options_.max_rounds, step);
    } else {
      stages += context.rewards.background_stage();
    }
    if (has_old_logprobs || context.train.exact_rollout) stages += old_logprobs_stage(context);
    if (reference != nullptr) {
      stages +=
          logprobs_stage(*reference, "reference", softmax, &TrajectoryBatch::reference_logprobs);
    }
    if (!options_.filter_groups) stages += context.rewards.stages();
    if (critic != nullptr) stages += values_stage(*critic);
    stages += advantages_stage(context, warms_up);
    if (!warms_up) stages += policy_update_stages(context, step);
    if (critic != nullptr) stages += critic_update_stages(context, *critic, step);
    return stages += report_stage(context, step);
  }

  std::vector<int64_t> planned_steps() const override {
    return {1, options_.critic_warmup_steps + 1};
  }

  Stages validation_stages(const StageContext& context) override {
    return rollout_validation_stages(context);
  }

  Json state() const override { return {{"kl_coef", kl_coef_}}; }
  void restore(const Json& state) override { kl_coef_ = state.at("kl_coef"); }

 private:
  /// A step with a single update needs no pass for the old log-probabilities: the importance ratio
  /// uses those of the update itself, and the KL penalty uses those of the rollout. But the
  /// rollout's are stale in partial rollouts, and in episodes their rounding depends on when the
  /// tools answer.
  bool needs_old_logprobs(const StageContext& context) const {
    const bool penalizes_reward = kl_coef_ > 0 && options_.kl_in == KlPlace::kReward;
    return context.train.epochs * minibatch_count(context) > 1 ||
           (penalizes_reward && context.episodes != nullptr) ||
           options_.importance.level == ImportanceRule::Level::kSequence;
  }

  Tensor kl_of(const Tensor& logprobs, const TrajectoryBatch& batch) const {
    if (!has_reference_) return at::zeros_like(logprobs);
    return estimate_kl(logprobs, batch.reference_logprobs, options_.kl_estimator,
                       options_.kl_clamps);
  }

  /// Each sample's score, clipped, with its penalty for length.
  std::vector<float> shaped_scores(const TrajectoryBatch& batch, int64_t length_cap,
                                   Metrics& metrics) const {
    constexpr double kNoLimit = std::numeric_limits<double>::infinity();
    const int64_t buffer =
        options_.overlong_buffer.value_or(options_.name == Algorithm::kDapo ? length_cap / 5 : 0);
    std::vector<float> scores = batch.scores;
    for (float& score : scores) {
      score = static_cast<float>(std::clamp<double>(score, options_.reward_min.value_or(-kNoLimit),
                                                    options_.reward_max.value_or(kNoLimit)));
    }
    for (const Range episode : batch.episode_ranges()) {
      const double overlong = options_.overlong_penalty *
                              overlong_reward(batch.loss_tokens(episode), length_cap, buffer);
      if (buffer > 0) metrics.average("reward/overlong", overlong);
      for (int64_t i = episode.begin; i < episode.end; ++i)
        scores[i] += static_cast<float>(overlong);
    }
    return scores;
  }

  /// The column of rewards: each token's KL penalty, and at a response's last token in the loss its
  /// score.
  Tensor reward_column(const TrajectoryBatch& batch) const {
    const Tensor& logprobs =
        batch.old_logprobs.defined() ? batch.old_logprobs : batch.rollout_logprobs;
    const Tensor penalties = options_.kl_in == KlPlace::kReward ? kl_of(logprobs, batch) * kl_coef_
                                                                : at::zeros_like(logprobs);
    return batch.expand(
        token_rewards(batch.compact(penalties), at::tensor(batch.scores), batch.compact_offsets()));
  }

  Stage advantages_stage(const StageContext& context, bool warms_up) {
    return {std::nullopt, [this, context, warms_up](TrajectoryBatch& batch, Metrics& metrics) {
              const bool by_step = options_.whiten_over == AlgorithmOptions::Whitening::kStep;
              const int64_t count = by_step ? 1 : minibatch_count(context);
              std::vector<Range> whitened(count);
              for (int64_t i = 0; i < count; ++i) whitened[i] = minibatch_of(batch, i, count);
              std::vector<float> scores = std::exchange(
                  batch.scores,
                  shaped_scores(batch, context.rollout.max_sampled_tokens(), metrics));
              rollout_mask_ = batch.loss_mask;
              if (options_.mask_truncated) mask_truncated(batch);
              estimate_advantages(batch, reward_column(batch), whitened, options_);
              batch.scores = std::move(scores);  // The run reports the rewards as they were given.
              update_logprobs_ = context.roles.policy().zeros(batch.response_tokens());
              if (!warms_up) return;
              metrics.set("policy/loss", 0.0);
              metrics.set("policy/grad_norm", 0.0);
            }};
  }

  Stages policy_update_stages(const StageContext& context, int64_t step) const {
    Role& policy = context.roles.policy();
    Stages stages =
        update_stages(context, policy, step,
                      [this, &policy, context](const TrajectoryBatch& batch, Range minibatch) {
                        const PolicyTerms terms{context.roles.generator().softmax(),
                                                options_.kl_in == KlPlace::kLoss ? kl_coef_ : 0,
                                                update_logprobs_};
                        return policy_objective(policy.language_model(), batch, minibatch, options_,
                                                context.rollout.max_sampled_tokens(), terms);
                      });
    if (context.train.exact_rollout) stages.insert(stages.begin() + 1, exact_gap_stage(context));
    return stages;
  }

  /// An exact rollout has no pass for the old log-probabilities. Its gap is measured after the
  /// first update's backward pass, whose weights are still those of the rollout.
  Stage exact_gap_stage(const StageContext& context) const {
    return {std::nullopt, [this, context](TrajectoryBatch& batch, Metrics& metrics) {
              const Range samples = minibatch_of(batch, 0, minibatch_count(context));
              const Tensor computed = context.roles.policy().total(update_logprobs_);
              const Tensor gaps = batch.compact(computed - batch.rollout_logprobs)
                                      .narrow(0, 0, batch.loss_tokens(samples));
              metrics.set("rollout/logprob_gap",
                          gaps.numel() > 0 ? gaps.abs().mean(at::kDouble).item<double>() : 0);
            }};
  }

  Stages critic_update_stages(const StageContext& context, Role& critic, int64_t step) const {
    return update_stages(context, critic, step,
                         [this, &critic, context](const TrajectoryBatch& batch, Range minibatch) {
                           return critic_objective(critic.scalar_model(), batch, minibatch,
                                                   options_, context.rollout.max_sampled_tokens());
                         });
  }

  Stage report_stage(const StageContext& context, int64_t step) {
    return {std::nullopt, [this, context, step](TrajectoryBatch& batch, Metrics& metrics) {
              const Tensor computed = std::exchange(update_logprobs_, Tensor());
              if (!batch.old_logprobs.defined()) {
                batch.old_logprobs = context.roles.policy().total(computed);
              }
              if (!context.train.exact_rollout) {
                metrics.set("rollout/logprob_gap",
                            token_mean(batch, (batch.old_logprobs - batch.rollout_logprobs).abs()));
              }
              if (options_.importance.applies()) report_importance(batch, metrics);
              report_and_adapt_kl(batch, metrics);
              batch.loss_mask = std::move(rollout_mask_);
              metrics.set("rollout/response_tokens",
                          per_episode(batch, static_cast<double>(batch.loss_tokens())));
              health_.report_truncation(batch, context.rollout, step, metrics);
              // The group filter has reported this share already, with the groups that it dropped.
              if (!options_.filter_groups) health_.report_equal_groups(batch, step, metrics);
            }};
  }

  void report_importance(const TrajectoryBatch& batch, Metrics& metrics) const {
    const ImportanceRule& rule = options_.importance;
    const Tensor log_ratios = importance_log_ratios(batch, rule);
    metrics.set("rollout/importance_weight",
                token_mean(batch, importance_weights(log_ratios, rule)));
    metrics.set("rollout/importance_overflow",
                token_mean(batch, (log_ratios.exp() > rule.limit).to(at::kFloat)));
  }

  void report_and_adapt_kl(const TrajectoryBatch& batch, Metrics& metrics) {
    const Tensor kl = kl_of(batch.old_logprobs, batch);
    const int64_t masked = options_.mask_truncated
                               ? std::ranges::count(batch.finish_reasons, FinishReason::kLength)
                               : 0;
    const double per_response = batch.compact(kl).sum(at::kDouble).item<double>() /
                                static_cast<double>(std::max<int64_t>(batch.size() - masked, 1));
    metrics.set("kl", per_response);
    metrics.set("kl/per_token", token_mean(batch, kl));
    metrics.set("kl/coef", kl_coef_);
    if (options_.kl_target) {
      kl_coef_ = adapt_kl_coef(kl_coef_, per_response, *options_.kl_target, batch.size(),
                               options_.kl_horizon);
    }
  }

  AlgorithmOptions options_;
  bool has_reference_;
  double kl_coef_;
  Tensor
      update_logprobs_;  // The column that the current step's policy updates fill, on the device.
  std::vector<bool> rollout_mask_;  // The step's loss mask before `mask_truncated`.
  RolloutHealth health_;
};

}  // namespace

std::unique_ptr<TrainingAlgorithm> make_policy_gradient(const AlgorithmOptions& options,
                                                        bool names_reference) {
  return std::make_unique<PolicyGradient>(options, names_reference);
}

}  // namespace ebb::detail
