#pragma once

#include <deque>

#include "trainer/metrics.h"
#include "trainer/ppo/phases.h"
#include "trainer/reward_model.h"
#include "trainer/rollouts.h"

namespace ebb {

/// PPO with a policy, a reference, a critic and reward models.
class Ppo {
 public:
  /// Loads the roles one by one. Each is offloaded as planned before the next is loaded.
  Ppo(PpoPhases phases, JobInputs& inputs, const Stage& stage);

  /// Runs `step`, which counts from 1.
  Experience run_step(int64_t step, Metrics& metrics);

  const LanguageModel& policy() const { return policy_model_; }

 private:
  struct Objective {
    std::vector<std::string> measures;
    /// The loss of each token, and then each of the measures, whose means are reported.
    std::function<std::vector<Tensor>(const Microbatch&)> per_token;
  };

  Experience roll_out(int64_t step);
  Tensor logprobs(const Phase& phase, const LanguageModel& model, const Experience& experience);
  Tensor scores(const Experience& experience, Metrics& metrics);
  Tensor values(const Experience& experience);
  void estimate_advantages(Experience& experience, const std::vector<Range>& minibatches,
                           Metrics& metrics);
  /// It leaves the log-probabilities that it computes in the device column `own_logprobs`.
  Objective policy_objective(const Experience& experience, const Tensor& own_logprobs) const;
  Objective critic_objective(const Experience& experience) const;
  void update(TrainedRole& role, const UpdatePhases& phases, const Objective& objective,
              const Experience& experience, Range minibatch, int64_t step, Metrics& metrics);

  const Job& job_;
  const PpoOptions& options_;
  PhaseRunner& runner_;
  PpoPhases phases_;
  WorkDivision division_;
  double kl_coef_;

  LanguageModel policy_model_;
  TrainedRole policy_;
  ScalarModel critic_model_;
  TrainedRole critic_;
  LanguageModel reference_model_;
  FrozenRole reference_;
  Rollouts rollouts_;
  std::deque<RewardModel> rewards_;
};

}  // namespace ebb
