#pragma once

#include "roles/role.h"

namespace ebb {

struct StepOutcome {
  int64_t tokens = 0;
  double flops = 0;          ///< Of all ranks together, without recomputation.
  std::string sample_lines;  ///< For `samples.jsonl`.
};

/// What a Run steps, validates and checkpoints. AlgorithmLoop is the one that Ebb uses.
class Loop {
 public:
  virtual ~Loop() = default;

  /// Runs `step`, which counts from 1.
  virtual StepOutcome run_step(int64_t step, Metrics& metrics) = 0;

  /// Measures the policy on the validation data, as `val/...`. It changes nothing in the run.
  virtual void validate(Metrics& metrics) = 0;

  /// The same within a run, which has done `step` steps.
  virtual void validate_after(int64_t /*step*/, Metrics& metrics) { validate(metrics); }

  /// The samples of the last validation, as lines of `validation_samples.jsonl`.
  virtual std::string validation_sample_lines() const { return ""; }

  /// What a checkpoint has to hold beside the roles and the step's number.
  virtual Json state() const { return Json::object(); }
  virtual void restore(const Json& /*state*/) {}

  /// The first is the policy.
  virtual std::vector<Role*> trained_roles() = 0;
};

}  // namespace ebb
