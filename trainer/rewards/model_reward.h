#pragma once

#include "trainer/rewards/sample.h"
#include "trainer/roles/role.h"

namespace ebb {

/// A classifier that scores each prompt together with its response.
class ModelReward {
 public:
  ModelReward(const RewardJob& settings, const RewardSource& source, const RunContext& context);

  /// One score per sample, on the host. One that is not finite is an error, without `on_error`.
  Tensor score(const Samples& samples);

 private:
  /// Whether the model gets the sample as a conversation in its own chat template.
  bool reads_conversation(const Sample& sample) const;
  /// A sequence that is too long loses its start.
  Tokens input_for(const Sample& sample) const;
  std::string conversation_of(const Sample& sample) const;
  Tensor reward_of(const Tensor& logits) const;

  const RewardJob& settings_;
  const RewardSource& source_;
  Tokenizer policy_tokenizer_;
  bool shares_vocabulary_;
  std::optional<ChatTemplate> chat_template_;  // Unset if the model is never given a conversation.
  Cast<ScalarModel> cast_;
};

}  // namespace ebb
