#pragma once

#include "rewards/classifier_reward.h"
#include "rewards/scoring_queue.h"
#include "roles/roles.h"
#include "roles/stage.h"

namespace ebb {

/// Scores a batch with all the rewards of a job. Rewards that are no models run on rank 0 alone,
/// except that each rank scores the episodes that it has run.
class RewardScorer {
 public:
  /// `roles` has a role for each reward model, named by the reward's key. Nothing is started yet.
  RewardScorer(const std::vector<RewardJob>& settings, Roles& roles)
      : settings_(settings), roles_(roles), rewards_(settings.size()) {}
  /// Cancels the rewards that an abandoned step has left running.
  ~RewardScorer();

  /// Starts the programs and loads the chat templates. `sources` has an entry for each reward.
  void start(const std::vector<std::optional<RewardSource>>& sources, const ScoredPolicy& policy,
             const JobRecord& record, const Group& world, std::shared_ptr<detail::JobStop> stop);

  /// Call it before `start` in a job with episodes. `runs_them` says whether this rank does.
  void score_episodes(bool runs_them) { runs_episodes_ = runs_them; }

  bool empty() const { return settings_.empty(); }

  /// What the stages that are made from now on tell the rewards about the run.
  void set_progress(const RunProgress& progress) { progress_ = progress; }

  const RunProgress& progress() const { return progress_; }

  /// Announces a rollout of `groups` groups, whose records are among `records`. Its samples can
  /// then be given to `add_ended`, which scores them while the others are still being sampled.
  void begin_round(const RunProgress& progress, const std::vector<const Prompt*>& records,
                   int64_t groups, int64_t group_size);
  void add_ended(std::vector<detail::EndedSample> samples);

  /// A stage that gives the built-in rules, servers and programs the rest of the batch, so that
  /// they run beside the stages that follow it. `stages` must come later, and waits for their
  /// scores. The samples must not change in between.
  Stage background_stage();

  /// The stages that fill a batch's `rewards` and `scores`, and report their means under names that
  /// start with `prefix`. A reward that fails ends the job, unless it has `on_error`.
  Stages stages(const std::string& prefix = "reward/");

 private:
  struct Started {
    std::unique_ptr<ClassifierReward> model;
    std::unique_ptr<detail::SampleScorer> text;
  };

  /// Both give one score per sample, on every rank.
  Tensor score_model(size_t index, const TrajectoryBatch& batch, const std::string& name,
                     Metrics& metrics) const;
  Tensor score_text(size_t index, const TrajectoryBatch& batch, const RunProgress& progress,
                    const std::string& name, Metrics& metrics);
  std::vector<detail::EndedSample> own_samples(const TrajectoryBatch& batch) const;
  void complete_round(const TrajectoryBatch& batch, const RunProgress& progress);
  void sum_rewards(TrajectoryBatch& batch, const std::string& prefix, Metrics& metrics) const;

  const std::vector<RewardJob>& settings_;
  Roles& roles_;
  std::vector<Started> rewards_;
  std::optional<bool> runs_episodes_;  // It is unset in a job without episodes.
  Group world_;
  std::shared_ptr<detail::JobStop> stop_;
  RunProgress progress_;
  std::optional<detail::ScoringQueue> round_;  // It is last, so that it ends before the rewards do.
};

}  // namespace ebb
