#pragma once

#include "trainer/loop.h"
#include "trainer/rewards/reward_set.h"
#include "trainer/rl/rollout_health.h"
#include "trainer/rl/rollouts.h"

namespace ebb {

/// The step that all the RL algorithms share. They differ in the parts that their options choose.
class RlLoop : public Loop {
 public:
  explicit RlLoop(const RunContext& context);

  StepOutcome run_step(int64_t step, Metrics& metrics) override;
  void validate(Metrics& metrics) override;
  Json state() const override;
  void restore(const Json& state) override;
  std::vector<Role*> trained_roles() override;

 private:
  int64_t policy_updates(int64_t step) const;
  int64_t critic_updates() const;

  Samples draw(int64_t step, int64_t round);
  Samples draw_varied_groups(int64_t step, Metrics& metrics);
  Tensor old_logprobs(const Experience& experience);
  Tensor values(const Experience& experience);
  Tensor kl_of(const Tensor& logprobs, const Experience& experience) const;
  Tensor rewards_of(const Samples& samples, const Experience& experience, Metrics& metrics) const;
  void learn(Experience& experience, const Tensor& rewards, int64_t step, Metrics& metrics);
  void report_and_adapt_kl(const Experience& experience, Metrics& metrics);
  double flops(const Experience& experience, int64_t step) const;

  const RunContext& context_;
  const Job& job_;
  const AlgorithmOptions& options_;
  const JobPhases& phases_;
  ExampleOrder order_;
  int64_t prompts_drawn_ = 0;
  double kl_coef_;

  RewardSet rewards_;
  Cast<LanguageModel> policy_;
  Rollouts rollouts_;
  std::optional<Cast<ScalarModel>> critic_;
  Reference reference_;
  detail::RolloutHealth health_{job_};
};

}  // namespace ebb
