#pragma once

#include "trainer/assembly/job_parts.h"
#include "trainer/assembly/loop.h"

namespace ebb {
namespace detail {

// These are keys in the state of a checkpoint's loop.
constexpr const char* kPromptsTaken = "prompts_drawn";
constexpr const char* kPartialRollouts = "partial_rollouts";

}  // namespace detail

/// Runs the stages of the job's algorithm.
class AlgorithmLoop : public Loop {
 public:
  /// Loads the roles.
  explicit AlgorithmLoop(const RunningJob& running);

  StepOutcome run_step(int64_t step, Metrics& metrics) override;
  void validate(Metrics& metrics) override { validate_after(0, metrics); }
  void validate_after(int64_t step, Metrics& metrics) override;
  std::string validation_sample_lines() const override { return validation_lines_; }
  Json state() const override;
  void restore(const Json& state) override;
  std::vector<Role*> trained_roles() override;

 private:
  double take_flops();

  RunningJob running_;
  detail::JobParts parts_;
  std::string validation_lines_;
};

/// The first `train.logged_samples` samples of a step, as lines of `samples.jsonl`.
std::string sample_lines(const TrajectoryBatch& batch, int64_t step, const Job& job,
                         const Tokenizer& tokenizer);

}  // namespace ebb
