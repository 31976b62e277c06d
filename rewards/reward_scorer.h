#pragma once

#include <future>

#include "rewards/classifier_reward.h"
#include "rewards/response_decoder.h"
#include "rewards/reward.h"
#include "roles/roles.h"
#include "roles/stage.h"

namespace ebb {

/// Scores a batch with all the rewards of a job. Rewards that are no models run on rank 0 alone.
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

  bool empty() const { return settings_.empty(); }

  /// What the stages that are made from now on tell the rewards about the run.
  void set_progress(const RunProgress& progress) { progress_ = progress; }

  /// A stage that starts the built-in rules, servers and programs on another thread, so that they
  /// run beside the stages that follow it. `stages` must come later, and waits for their scores.
  /// The samples must not change in between.
  Stage background_stage();

  /// The stages that fill a batch's `rewards` and `scores`, and report their means under names that
  /// start with `prefix`. A reward that fails ends the job, unless it has `on_error`.
  Stages stages(const std::string& prefix = "reward/");

 private:
  struct Started {
    std::unique_ptr<ClassifierReward> model;
    std::unique_ptr<Reward> text;
    std::unique_ptr<detail::ResponseDecoder> decoder;
    std::future<RewardScores> pending;  ///< Valid from `background_stage` until it is read.
  };

  /// Both give one score per sample, on every rank.
  Tensor score_model(size_t index, const TrajectoryBatch& batch, const std::string& name,
                     Metrics& metrics) const;
  Tensor score_text(size_t index, const TrajectoryBatch& batch, const RunProgress& progress,
                    const std::string& name, Metrics& metrics);
  /// Decodes the batch now. The result scores it when it is called, and no longer reads the batch.
  std::function<RewardScores()> prepare(size_t index, const TrajectoryBatch& batch,
                                        const RunProgress& progress) const;
  void sum_rewards(TrajectoryBatch& batch, const std::string& prefix, Metrics& metrics) const;

  const std::vector<RewardJob>& settings_;
  Roles& roles_;
  std::vector<Started> rewards_;
  std::optional<Tokenizer> tokenizer_;
  Group world_;
  std::shared_ptr<detail::JobStop> stop_;
  RunProgress progress_;
  std::future<void> background_;  // It is last, so that its thread ends before the rewards do.
};

}  // namespace ebb
