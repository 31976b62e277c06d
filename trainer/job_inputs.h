#pragma once

#include "data/prompts.h"
#include "model/config.h"
#include "trainer/config/job.h"

namespace ebb {

/// What a role's model starts from.
struct ModelSource {
  fs::path folder;
  ModelConfig config;
  Tokenizer tokenizer;
  bool random = false;  ///< The weights are drawn, not read.
  RandomKey key;        ///< For what is drawn: all the weights, or a critic's new head.
};

struct RewardSource : ModelSource {
  int64_t label = 0;  ///< The output that is the reward.
};

/// A job's models and prompts, found and checked against each other. No weight is loaded yet.
struct JobInputs {
  ModelSource policy;
  // Unset for a role that the job does not need, and for a reward that is a rule.
  std::optional<ModelSource> reference;
  std::optional<ModelSource> critic;
  std::vector<std::optional<RewardSource>> rewards;
  PromptStream prompts;

  /// Downloads what is missing. An InputError names the setting at fault.
  /// For planning, no weights are needed, and no tokenizer or data where the job bounds its
  /// prompts.
  static JobInputs open(const Job& job, bool for_planning = false);
};

}  // namespace ebb
