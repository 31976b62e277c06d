#pragma once

#include "roles/metrics.h"
#include "roles/settings.h"
#include "roles/trajectory_batch.h"

namespace ebb::detail {

/// The share of the samples that reached the limit on new tokens without ending.
double truncated_share(const TrajectoryBatch& batch);

/// A total over the batch, divided by its responses or episodes.
double per_episode(const TrajectoryBatch& batch, double total);

/// Whether all these samples have the same score. Such a group has no advantages to learn from.
bool has_equal_scores(const TrajectoryBatch& batch, Range samples);

/// Sets `val/response_tokens`. If the batch has scores, it also sets `val/pass@k` for each power of
/// two, and for all of a prompt's samples.
void report_validation(const TrajectoryBatch& batch, const ValidationJob& settings,
                       Metrics& metrics);

/// Sets `<prefix>source/<name>/...` for each source that the batch has samples of. With a
/// `pass_threshold`, that includes pass@k.
void report_sources(const TrajectoryBatch& batch, const std::string& prefix,
                    std::optional<double> pass_threshold, Metrics& metrics);

/// Reports how many of a step's samples cannot teach the policy anything, and warns if most cannot.
class RolloutHealth {
 public:
  void report_truncation(const TrajectoryBatch& batch, const RolloutJob& rollout, int64_t step,
                         Metrics& metrics);

  /// Where each prompt has only one sample, all the samples count as one group.
  void report_equal_groups(const TrajectoryBatch& batch, int64_t step, Metrics& metrics);

 private:
  int64_t truncated_steps_ = 0;
  int64_t equal_steps_ = 0;
};

}  // namespace ebb::detail
