#pragma once

#include "model/scalar_model.h"
#include "trainer/rewards.h"
#include "trainer/rl/phases.h"
#include "trainer/rollouts.h"

namespace ebb {

/// The step that PPO and GRPO share. They differ in their advantages, and in the roles they need.
class RlLoop {
 public:
  /// Loads the roles one by one. Each is offloaded as planned before the next is loaded.
  RlLoop(JobInputs& inputs, const Stage& stage);

  /// Runs `step`, which counts from 1.
  Experience run_step(int64_t step, Metrics& metrics);

  /// The arithmetic that such a step cannot do without, on all ranks together.
  double flops(const Experience& experience, int64_t step) const;

  const LanguageModel& policy() const { return policy_.model; }

 private:
  /// Takes the loss of each token in some of a microbatch's rows, and then each of the objective's
  /// measures. Returns their share of the minibatch's loss, ready for the backward pass.
  using Tally = std::function<Tensor(Range rows, const std::vector<Tensor>& terms)>;

  struct Objective {
    std::vector<std::string> measures;  ///< Their means over tokens are reported.
    std::function<Tensor(const Microbatch&, const Tally&)> loss;
  };

  int64_t policy_updates(int64_t step) const;
  int64_t critic_updates() const;

  Experience roll_out(int64_t step);
  Tensor logprobs(const Phase& phase, const LanguageModel& model, const Experience& experience);
  Tensor scores(const Experience& experience, Metrics& metrics);
  Tensor values(const Experience& experience);
  Tensor kl_of(const Tensor& logprobs, const Experience& experience) const;
  void estimate_advantages(Experience& experience, const std::vector<Range>& minibatches) const;
  void report_and_adapt_kl(const Experience& experience, Metrics& metrics);

  /// It leaves the log-probabilities that it computes in the device column `own_logprobs`.
  Objective policy_objective(const Experience& experience, const Tensor& own_logprobs) const;
  Objective critic_objective(const Experience& experience) const;
  void update(TrainedRole& role, const UpdatePhases& phases, const Objective& objective,
              const Experience& experience, Range minibatch, int64_t step, Metrics& metrics);

  const Job& job_;
  const JobInputs& inputs_;
  const AlgorithmOptions& options_;
  PhaseRunner& runner_;
  RlPhases phases_;
  WorkDivision scoring_;
  WorkDivision training_;
  Recompute recompute_;
  double kl_coef_;

  Cast<LanguageModel, TrainedRole> policy_;
  Rollouts rollouts_;
  std::optional<Cast<ScalarModel, TrainedRole>> critic_;
  std::optional<Cast<LanguageModel, FrozenRole>> reference_;
  std::vector<std::unique_ptr<Reward>> rewards_;
};

}  // namespace ebb
