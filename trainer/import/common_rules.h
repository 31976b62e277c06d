#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/import/translation.h"

/// The parts of a translation that several peers share.
namespace ebb::detail {

/// Sets `algorithm.name` for the policy loss `loss`, which is null for PPO's clipped one, and the
/// keys that make it estimate advantages as `estimator` says. That is one of Ebb's names, or
/// `centered` for GRPO without the division, or `centered_whitened`. Returns whether it has a
/// critic.
bool set_algorithm(Translation& to, const PeerValue& estimator, const PeerValue& loss);

/// Sets `rollout.prompts_per_step` and `samples_per_prompt`, and `train.minibatch_samples`.
void set_batches(Translation& to, const PeerValue& prompts, const PeerValue& samples_per_prompt,
                 const PeerValue& minibatch_samples);

/// Sets `train.steps` if there are any, and otherwise `train.data_epochs`.
void set_length(Translation& to, const PeerValue& steps, const PeerValue& data_epochs);

/// Carries `lora` over for `role`, such as `models.policy`, if its `rank` is above 0.
void carry_lora(Translation& to, const std::string& role, const PeerValue& rank,
                std::string_view default_alpha, std::string_view default_targets);

/// Carries over a pair of Adam's betas for `role`.
void carry_betas(Translation& to, const std::string& role, std::string_view fallback);

/// Sets the schedule of `role` from a scheduler of `transformers`, whose `constant` has no warm-up.
/// `least_share` is of `lr`. Returns whether the schedule has a warm-up.
bool set_schedule(Translation& to, const std::string& role, const PeerValue& scheduler,
                  const PeerValue& lr, const PeerValue& least_share);

/// Notes that the peer's target for the KL has another unit.
void lose_kl_target(Translation& to, const PeerValue& target);

/// What the job calls the argument of `datasets.load_dataset`: a path, or `hf://NAME/CONFIG:SPLIT`.
std::string data_set_name(const Translation& to, const std::string& name, const std::string& config,
                          const std::string& split);

/// Sets `data.train` and `data.validation`, or with `weights` one source for each item of `train`.
void set_data(Translation& to, const PeerValue& train, const PeerValue& weights,
              const PeerValue& validation);

}  // namespace ebb::detail
