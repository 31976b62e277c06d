#include "trainer/rl/phases.h"

namespace ebb {
namespace {

Phase reading(const std::string& name, const std::string& role) {
  return {name, {{role, State::kWeights}}};
}

UpdatePhases updating(const std::string& role, bool streamed) {
  const std::vector<Need> needs = {{role, State::kWeights}, {role, State::kGradBuffers}};
  Phase step{.name = role + "_step", .needs = needs, .stepped_role = role, .brief = true};
  if (!streamed) {
    step.needs.insert(step.needs.end(),
                      {{role, State::kMainWeights}, {role, State::kOptimizerStates}});
  }
  return {{role + "_update", needs}, step};
}

}  // namespace

RlPhases::RlPhases(const Job& job)
    : rollout{"rollout", {{kPolicy, State::kWeights}, {kRollout, State::kKvCache}}},
      old_logprobs(reading("old_logprobs", kPolicy)),
      policy(updating(kPolicy, job.memory.overlap)),
      critic(updating(kCritic, job.memory.overlap)) {
  if (job.has_reference()) reference = reading("reference", kReference);
  for (const RewardJob& reward : job.rewards) {
    rewards.push_back(reward.target_length ? Phase{.name = "reward", .brief = true}
                                           : reading("reward", reward.key));
  }
  if (job.algorithm.has_critic()) values = reading("values", kCritic);
}

std::vector<Phase> RlPhases::schedule(int64_t policy_updates, int64_t critic_updates) const {
  std::vector<Phase> phases = {rollout};
  if (needs_old_logprobs(policy_updates)) phases.push_back(old_logprobs);
  if (reference) phases.push_back(*reference);
  phases.insert(phases.end(), rewards.begin(), rewards.end());
  if (values) phases.push_back(*values);
  for (int64_t i = 0; i < policy_updates; ++i) {
    phases.insert(phases.end(), {policy.backward, policy.step});
  }
  for (int64_t i = 0; i < critic_updates; ++i) {
    phases.insert(phases.end(), {critic.backward, critic.step});
  }
  return phases;
}

std::vector<Phase> RlPhases::all(const Job& job) const {
  std::vector<Phase> phases = schedule(1, values ? 1 : 0);
  if (job.train.epochs * job.minibatches() > 1 || job.algorithm.critic_warmup_steps > 0) {
    phases.insert(phases.begin() + 1, old_logprobs);
  }
  return phases;
}

}  // namespace ebb
