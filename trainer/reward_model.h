#pragma once

#include "model/scalar_model.h"
#include "trainer/experience.h"
#include "trainer/roles.h"

namespace ebb {

/// A classifier that scores each prompt together with its response.
class RewardModel {
 public:
  RewardModel(const RewardJob& settings, const RewardSource& source,
              const Tokenizer& policy_tokenizer, const Stage& stage);

  /// One unweighted score per sample, on the host. One that is not finite is an error.
  Tensor score(const Experience& experience, const WorkDivision& division) const;

 private:
  /// The policy's own ids if the model can read them, and otherwise their text, tokenized anew. A
  /// sequence that is too long loses its start.
  Tokens input_for(TokenSpan sequence) const;

  Tensor reward_of(const Tensor& logits) const;

  const RewardJob& settings_;
  const RewardSource& source_;
  Tokenizer policy_tokenizer_;
  bool reads_policy_tokens_;
  ScalarModel model_;
  FrozenRole role_;
};

}  // namespace ebb
