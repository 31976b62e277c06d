#pragma once

#include "rewards/response_decoder.h"
#include "rewards/reward.h"
#include "rewards/settings.h"
#include "roles/trajectory_batch.h"

namespace ebb::detail {

/// A response that has ended, or the last trajectory of an episode that has.
struct EndedSample {
  /// Copies the `index`th episode of a batch, whose last sample is `sample`.
  static EndedSample of(const TrajectoryBatch& batch, int64_t index, int64_t group, int64_t sample);

  bool operator==(const EndedSample& other) const;

  int64_t index = 0;  ///< Among the round's responses or episodes.
  int64_t group = 0;
  const Prompt* record = nullptr;
  Tokens prompt;
  Tokens response;
  FinishReason finish = FinishReason::kLength;
  // These two are set only for an episode.
  std::vector<bool> sampled;
  std::shared_ptr<const EpisodeSummary> episode;
};

struct SampleScore {
  double reward = 0;
  std::optional<std::string> failure;
  std::vector<RewardExtra> extras;
};

/// The scores of some samples of a round, by their index.
using SampleScores = std::map<int64_t, SampleScore>;

/// One rule, server or program of a job, with what turns samples into its queries.
class SampleScorer {
 public:
  /// Starts the reward. `name` starts its messages.
  SampleScorer(const RewardJob& settings, const std::string& name, const Tokenizer& tokenizer,
               const Tokens& end_tokens);

  /// A registered reward is a user's code, which may rely on the trainer's thread and its device.
  bool needs_trainer_thread() const;

  bool applies_to(const EndedSample& sample) const {
    return settings_.applies_to(sample.record->source);
  }

  Reward& reward() const { return *reward_; }

  /// Throws an Error if a sample cannot be scored, unless the reward has `on_error`.
  SampleScores score(const std::vector<const EndedSample*>& samples, const RunProgress& progress,
                     const std::shared_ptr<const ScoringRound>& round);

 private:
  RewardQuery query_for(const EndedSample& sample);
  std::vector<RewardQuery> queries_for(const std::vector<const EndedSample*>& samples);

  const RewardJob& settings_;
  Tokenizer tokenizer_;
  std::unique_ptr<Reward> reward_;
  ResponseDecoder decoder_;
};

}  // namespace ebb::detail
