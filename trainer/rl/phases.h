#pragma once

#include "trainer/config/job.h"

namespace ebb {

/// The two phases of one update: the optimizer's state is needed only for the second.
struct UpdatePhases {
  Phase backward;
  Phase step;
};

/// What each phase of a step needs on the device.
struct RlPhases {
  static constexpr const char* kPolicy = "policy";
  static constexpr const char* kReference = "reference";
  static constexpr const char* kCritic = "critic";
  static constexpr const char* kRollout = "rollout";  ///< The role that holds the KV cache.

  explicit RlPhases(const Job& job);

  /// A step's phases in order, with this many updates of each model.
  std::vector<Phase> schedule(int64_t policy_updates, int64_t critic_updates) const;

  /// Once each, the phases that any step of the job has.
  std::vector<Phase> all(const Job& job) const;

  /// With one update, the ratio uses that update's own log-probabilities, and the KL penalty the
  /// rollout's. With none, they are still needed to measure the rollout's gap.
  static bool needs_old_logprobs(int64_t policy_updates) { return policy_updates != 1; }

  Phase rollout;
  Phase old_logprobs;
  std::optional<Phase> reference;
  std::vector<Phase> rewards;
  std::optional<Phase> values;
  UpdatePhases policy;
  UpdatePhases critic;
};

}  // namespace ebb
