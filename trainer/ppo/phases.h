#pragma once

#include "trainer/footprint.h"

namespace ebb {

/// The two phases of one update: the optimizer's state is needed only for the second.
struct UpdatePhases {
  Phase backward;
  Phase step;
};

/// What each phase of PPO needs on the device.
struct PpoPhases {
  static constexpr const char* kPolicy = "policy";
  static constexpr const char* kReference = "reference";
  static constexpr const char* kCritic = "critic";

  /// Also enters every role in `footprint`.
  PpoPhases(const Job& job, const JobInputs& inputs, at::ScalarType dtype, Footprint& footprint);

  /// A step's phases in order, with this many updates of each model.
  std::vector<Phase> schedule(int64_t policy_updates, int64_t critic_updates) const;

  /// Every phase once.
  std::vector<Phase> all() const;

  /// With one update, the ratio uses that update's own log-probabilities, and the KL penalty the
  /// rollout's. With none, they are still needed to measure the rollout's gap.
  static bool needs_old_logprobs(int64_t policy_updates) { return policy_updates != 1; }

  Phase rollout;
  Phase old_logprobs;
  Phase reference;
  std::vector<Phase> rewards;
  Phase values;
  UpdatePhases policy;
  UpdatePhases critic;
};

}  // namespace ebb
