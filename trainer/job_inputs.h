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
  ModelSource reference;
  ModelSource critic;
  std::vector<RewardSource> rewards;
  PromptStream prompts;

  /// Downloads what is missing. An InputError names the setting at fault.
  static JobInputs open(const Job& job);
};

}  // namespace ebb
