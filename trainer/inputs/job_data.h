#pragma once

#include "data/datasets/example_set.h"
#include "trainer/config/job.h"

namespace ebb {

/// Whether training examples that come from the cache are copied into the lists of `Examples`, or
/// stay in the cache's file, which the ranks of a machine share.
enum class ExampleStorage { kLists, kMapped };

/// A job's data, tokenized and checked.
struct JobData {
  /// `positions` is the longest sequence that the job's models take. For planning, no files are
  /// needed where the job bounds the lengths.
  static JobData read(const Job& job, TextEncoder& encoder, int64_t positions, bool for_planning,
                      ExampleStorage storage = ExampleStorage::kLists);

  /// Changes with the training examples' tokens and labels, and with their order.
  uint32_t fingerprint() const { return fingerprint({0, train.size()}); }
  uint32_t fingerprint(Range examples) const;

  /// Whether some prompt is plain text, not a conversation.
  bool has_text_prompts() const;

  /// In RL, the most tokens in a prompt and all that follows it.
  int64_t longest_sequence(const RolloutJob& rollout) const {
    return rollout.has_episodes ? episode_tokens : longest + rollout.max_new_tokens;
  }

  Examples train;
  Examples validation;
  // In tokens: of a prompt in RL, and otherwise of a sequence.
  int64_t longest = 0;
  int64_t shortest = std::numeric_limits<int64_t>::max();
  /// The most tokens in a trajectory of an episode. It is 0 in a job without episodes.
  int64_t episode_tokens = 0;
};

}  // namespace ebb
