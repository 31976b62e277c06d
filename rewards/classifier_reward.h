#pragma once

#include "core/settings/section.h"
#include "rewards/settings.h"
#include "roles/role.h"

namespace ebb {

/// A reward model's files, and how its output becomes a reward.
struct RewardSource : ModelSource {
  int64_t label = 0;  ///< The output that is the reward.
  // The reward is (output - mean) / standard_deviation.
  double mean = 0;
  double standard_deviation = 1;
};

/// What a reward needs to know of the policy whose samples it scores.
struct ScoredPolicy {
  const ModelSource& source;
  bool has_text_prompts;  ///< Some prompts are plain text, not conversations.
};

/// A reward model: a classifier that scores each prompt together with its response.
class ClassifierReward {
 public:
  /// `role` holds the model of `source`. `record` locates settings in messages.
  ClassifierReward(const RewardJob& settings, const RewardSource& source, Role& role,
                   const ScoredPolicy& policy, const JobRecord& record);

  /// One score per sample, on the host. Without `on_error`, a score that is not finite is an error.
  Tensor score(const TrajectoryBatch& batch);

 private:
  /// Whether the model gets the sample as a conversation in its own chat template.
  bool reads_conversation(const Prompt& prompt) const;
  /// A sequence that is too long loses its start.
  Tokens input_for(const TrajectoryBatch& batch, int64_t sample) const;
  Json conversation_of(const Prompt& prompt, TokenSpan response_ids) const;
  Tensor reward_of(const Tensor& logits) const;

  const RewardJob& settings_;
  const RewardSource& source_;
  Role& role_;
  Tokenizer policy_tokenizer_;
  bool shares_vocabulary_;
  std::optional<ChatTemplate> chat_template_;  // Unset if the model is never given a conversation.
};

}  // namespace ebb
