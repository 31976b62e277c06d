#pragma once

#include "trainer/assembly/running_job.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/planning/job_plan.h"

namespace ebb {
namespace detail {
class ParentRun;
}

/// Where a run starts: after its newest sound checkpoint, after that of `checkpoint.resume_from`,
/// or at the beginning.
class Resumption {
 public:
  /// All ranks call it, and share the reading. Damaged checkpoints are named, and passed over.
  static Resumption find(const Job& job, const Group& world);

  /// What `plan` will want to know of the run that is being saved.
  static Json notes(const RunningJob& running);

  /// 0 at the beginning.
  int64_t step() const { return manifest_.step; }

  /// It is null unless the checkpoint is another run's.
  const detail::ParentRun* parent() const { return parent_.get(); }

  /// Replaces the runs, checkpoints and adapters that the job names as models. All ranks call it.
  void resolve_models(Job& job, const Group& world) const;

  /// Opens the job's models, at the hub commits that the run so far has had, and its data. Rank 0
  /// fingerprints them, and refuses those that have changed. All ranks call it.
  JobInputs open_inputs(const Job& job, const Group& world) const;

  /// Refuses other data or another precision. Keeps the sizes that were chosen automatically, if
  /// the layout is the same and they still fit, since they decide how sums are rounded.
  JobPlan plan(const Job& job, const JobInputs& inputs, const Machine& machine) const;

 private:
  static Resumption newest_of(const fs::path& run, const Group& world);
  static Resumption of_parent(const Job& job, const Group& world);

  Manifest manifest_;
  std::shared_ptr<detail::ParentRun> parent_;
};

}  // namespace ebb
