// Phases now come from an algorithm's stages: see algorithms/algorithm.h.
#pragma once

#include <roles/role.h>  // In quotes, this would find the namesake under trainer/.

#include "trainer/config/job.h"

namespace ebb {

/// The phases of the built-in algorithms.
struct JobPhases {
  static constexpr const char* kPolicy = "policy";
  static constexpr const char* kReference = "reference";
  static constexpr const char* kCritic = "critic";
  static constexpr const char* kRollout = "rollout";  ///< The role that holds the KV cache.
  static constexpr const char* kInferenceCopy = "inference copy";

  JobPhases(const Job& job, bool with_inference_copy);

  /// From prompts to responses.
  std::vector<Phase> drawing() const;

  /// What follows the rollout, with this many updates of each model. A step that filters its groups
  /// has had its rewards by then.
  std::vector<Phase> learning(int64_t policy_updates, int64_t critic_updates) const;

  /// Once each, the phases that any step of the job has.
  std::vector<Phase> all(const Job& job) const;

  /// With one update, the ratio uses that update's own log-probabilities, and the KL penalty the
  /// rollout's. With none, they are still needed to measure the rollout's gap.
  static bool needs_old_logprobs(int64_t policy_updates) { return policy_updates != 1; }

  std::optional<Phase> gather;  ///< Fills the inference copy.
  std::optional<Phase> rollout;
  Phase old_logprobs;
  std::optional<Phase> reference;
  std::vector<Phase> rewards;
  std::optional<Phase> values;
  UpdatePhases policy;
  UpdatePhases critic;
  Phase validation;  ///< The policy's pass over fixed examples.
  bool rewards_come_first;

 private:
  static Phase reading(const std::string& name, const std::string& role) {
    return {name, {{role, State::kWeights}}};
  }
};

inline JobPhases::JobPhases(const Job& job, bool with_inference_copy)
    : old_logprobs(reading("old_logprobs", kPolicy)),
      policy(update_phases(kPolicy, job.memory.overlap)),
      critic(update_phases(kCritic, job.memory.overlap)),
      validation(reading("validation", kPolicy)),
      rewards_come_first(job.algorithm.filter_groups) {
  if (job.has_reference()) {
    reference = reading("reference", job.reference_is_policy() ? kPolicy : kReference);
  }
  if (!job.algorithm.is_rl()) return;
  const Need weights{kPolicy, State::kWeights};
  const Need copy{kInferenceCopy, State::kInferenceCopy};
  if (with_inference_copy) gather = {.name = "gather", .needs = {weights, copy}, .brief = true};
  rollout = {"rollout", {with_inference_copy ? copy : weights, {kRollout, State::kKvCache}}};
  for (const RewardJob& reward : job.rewards) {
    rewards.push_back(reward.text ? Phase{.name = "reward", .brief = true}
                                  : reading("reward", reward.key));
  }
  if (job.has_critic()) values = reading("values", kCritic);
}

inline std::vector<Phase> JobPhases::drawing() const {
  std::vector<Phase> phases;
  if (gather) phases.push_back(*gather);
  if (rollout) phases.push_back(*rollout);
  return phases;
}

inline std::vector<Phase> JobPhases::learning(int64_t policy_updates,
                                              int64_t critic_updates) const {
  std::vector<Phase> phases;
  if (needs_old_logprobs(policy_updates)) phases.push_back(old_logprobs);
  if (reference) phases.push_back(*reference);
  if (!rewards_come_first) phases.insert(phases.end(), rewards.begin(), rewards.end());
  if (values) phases.push_back(*values);
  for (int64_t i = 0; i < policy_updates; ++i) {
    phases.insert(phases.end(), {policy.backward, policy.step});
  }
  for (int64_t i = 0; i < critic_updates; ++i) {
    phases.insert(phases.end(), {critic.backward, critic.step});
  }
  return phases;
}

inline std::vector<Phase> JobPhases::all(const Job& job) const {
  std::vector<Phase> phases = drawing();
  if (rewards_come_first || job.evaluates)
    phases.insert(phases.end(), rewards.begin(), rewards.end());
  if (job.evaluates) {
    if (reference) phases.push_back(*reference);
    if (!rollout) phases.push_back(validation);
    return phases;
  }
  if (job.train.epochs * job.minibatches() > 1 ||
      (values && job.algorithm.critic_warmup_steps > 0)) {
    phases.push_back(old_logprobs);
  }
  std::ranges::copy(learning(1, values ? 1 : 0), std::back_inserter(phases));
  return phases;
}

}  // namespace ebb
