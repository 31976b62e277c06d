#pragma once

#include "trainer/checkpoint/manifest.h"
#include "trainer/inputs/job_inputs.h"

namespace ebb::detail {

/// The checkpoint of another run that `checkpoint.resume_from` starts a run from.
class ParentRun {
 public:
  ParentRun(fs::path checkpoint, Manifest manifest, const Job& job);

  /// Refuses what cannot change, and gives `inputs` the parent's place in the data. Each rank calls
  /// it once.
  void adopt(const Job& job, JobInputs& inputs);

  const fs::path& checkpoint() const { return checkpoint_; }

  /// The folder of the run. It is empty for a checkpoint that was copied out of its run.
  fs::path run() const;

  /// Whether a step has the sizes that it had in the parent.
  bool has_same_batches() const;

  /// Whether the parent's validations may not compare with the new run's.
  bool changes_validation() const;

  /// The members of the checkpoint's loop state that still hold with the new settings.
  Json loop_state() const;

  /// The contents of the new run's `parent.json`.
  Json description() const;

 private:
  void require_same_state(const Job& job, const JobRole& role) const;
  void compare_models(const Job& job, const JobInputs& inputs);
  bool changes_any(const std::vector<std::string>& key_prefixes) const;

  fs::path checkpoint_;
  Manifest manifest_;
  Job job_;
  Json changes_;
  Json changed_files_ = Json::object();  // Only rank 0 knows these, so they must decide nothing.
};

}  // namespace ebb::detail
