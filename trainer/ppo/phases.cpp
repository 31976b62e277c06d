#include "trainer/ppo/phases.h"

#include "model/scalar_model.h"
#include "trainer/rollouts.h"

namespace ebb {
namespace {

UpdatePhases update_phases(const std::string& role, int64_t activation_bytes) {
  const Need weights{role, State::kWeights};
  const Need grads{role, State::kGradBuffers};
  return {{role + "_update", {weights, grads}, activation_bytes},
          {role + "_step",
           {weights, grads, {role, State::kMainWeights}, {role, State::kOptimizerStates}}}};
}

}  // namespace

PpoPhases::PpoPhases(const Job& job, const JobInputs& inputs, at::ScalarType dtype,
                     Footprint& footprint) {
  const auto reading = [&](const std::string& name, const std::string& role, const Model& model) {
    return Phase{name, {{role, State::kWeights}}, footprint.scoring_bytes(model)};
  };
  const LanguageModel policy_model(inputs.policy.config, dtype);
  footprint.add_trained(kPolicy, policy_model, job.policy);
  rollout = reading("rollout", kPolicy, policy_model);
  rollout.needs.push_back({Rollouts::kRole, State::kKvCache});
  old_logprobs = reading("old_logprobs", kPolicy, policy_model);
  policy = update_phases(kPolicy, footprint.training_bytes(policy_model));

  const ScalarModel critic_model(inputs.critic.config, dtype);
  footprint.add_trained(kCritic, critic_model, job.critic);
  values = reading("values", kCritic, critic_model);
  critic = update_phases(kCritic, footprint.training_bytes(critic_model));

  const LanguageModel reference_model(inputs.reference.config, dtype);
  footprint.add_frozen(kReference, reference_model, job.reference);
  reference = reading("reference", kReference, reference_model);

  for (size_t i = 0; i < job.rewards.size(); ++i) {
    const ScalarModel reward_model(inputs.rewards[i].config, dtype);
    footprint.add_frozen(job.rewards[i].key, reward_model, job.rewards[i]);
    rewards.push_back(reading("reward", job.rewards[i].key, reward_model));
  }
  footprint.add_kv_cache();
}

std::vector<Phase> PpoPhases::schedule(int64_t policy_updates, int64_t critic_updates) const {
  std::vector<Phase> phases = {rollout};
  if (needs_old_logprobs(policy_updates)) phases.push_back(old_logprobs);
  phases.push_back(reference);
  phases.insert(phases.end(), rewards.begin(), rewards.end());
  phases.push_back(values);
  for (int64_t i = 0; i < policy_updates; ++i)
    phases.insert(phases.end(), {policy.backward, policy.step});
  for (int64_t i = 0; i < critic_updates; ++i)
    phases.insert(phases.end(), {critic.backward, critic.step});
  return phases;
}

std::vector<Phase> PpoPhases::all() const {
  std::vector<Phase> phases = schedule(1, 1);
  phases.insert(phases.begin() + 1, old_logprobs);
  return phases;
}

}  // namespace ebb
