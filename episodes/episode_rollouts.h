#pragma once

#include "episodes/episode_runner.h"
#include "episodes/group_slots.h"
#include "episodes/settings.h"
#include "episodes/turn_format.h"
#include "rewards/reward_scorer.h"

namespace ebb::detail {

/// The rollouts of a job that has episodes or partial rollouts. The first of each set of
/// tensor-parallel ranks runs the tools, environment or agent for that set's own episodes. Every
/// rank gets the whole batch.
class EpisodeRollouts {
 public:
  struct Settings {
    const EpisodeJob& episodes;
    RolloutJob rollout;  ///< Its `max_episode_tokens` is set, also without episodes.
    int64_t validation_samples_per_prompt;
    Json template_variables;
  };

  /// The constructor starts no program, so the planner can make this object too.
  EpisodeRollouts(Settings settings, Roles& roles, RewardScorer& rewards);
  ~EpisodeRollouts();

  /// Starts the tools, environment or agent. An InputError names the setting at fault.
  void start(const JobRecord& record);

  /// How many new prompts the next `generate` takes.
  int64_t prompts_wanted() const { return slots_.empty_slots(); }

  /// Where a step stands. `first` is the number of prompts that it has had, and `taken` is the
  /// number that the whole run has had.
  struct Position {
    RunProgress progress;
    int64_t first;
    int64_t taken;
  };

  /// These two need the rollout phase's state on the device. They hand each episode to the rewards
  /// as soon as it ends.
  TrajectoryBatch generate(const std::vector<const Prompt*>& prompts, const Position& position,
                           Metrics& metrics);
  TrajectoryBatch generate_for_validation(const std::vector<const Prompt*>& prompts,
                                          const RunProgress& progress, Metrics& metrics);

  /// The unfinished groups of partial rollouts, for a checkpoint. `records` is the training data.
  std::string save(const std::vector<Prompt>& records) const;
  void restore(const std::string& saved, const std::vector<Prompt>& records);

 private:
  struct Costs {
    double idle_seconds;
    double cached_share;
  };

  bool runs_episodes() const;
  std::unique_ptr<EpisodeDriver> make_driver(const JobRecord& record);
  Costs run(RolloutEngine& engine, GroupSlots& slots, int64_t due_step);
  void settle_failure(Episode& episode) const;
  std::vector<EpisodeGroup> take_groups(GroupSlots& slots) const;
  TrajectoryBatch finish(const std::vector<EpisodeGroup>& groups, const std::string& prefix,
                         Metrics& metrics) const;

  Settings settings_;
  Roles& roles_;
  RewardScorer& rewards_;
  GroupSlots slots_;
  GenerationQueue queue_;
  std::optional<TurnFormat> format_;
  std::optional<EpisodeRunner> runner_;  // Its threads use the two above.
};

}  // namespace ebb::detail
