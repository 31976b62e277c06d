#pragma once

#include "core/random.h"
#include "data/order.h"
#include "model/config.h"
#include "trainer/job_data.h"

namespace ebb {

/// What a role's model starts from.
struct ModelSource {
  fs::path folder;
  ModelConfig config;
  Tokenizer tokenizer;
  bool random = false;  ///< The weights are drawn, not read.
  RandomKey key;        ///< For what is drawn: all the weights, or a critic's new head.
  std::optional<TemplateSource> chat_template;  ///< The job's, which replaces the folder's own.

  /// Writes the tokenizer's files, with the chat template that the model is trained with.
  void save_tokenizer(const fs::path& target) const;
};

struct RewardSource : ModelSource {
  int64_t label = 0;  ///< The output that is the reward.
  // The reward is (output - mean) / standard_deviation.
  double mean = 0;
  double standard_deviation = 1;
};

/// A job's models and data, found and checked against each other. No weight is loaded yet.
struct JobInputs {
  ModelSource policy;
  // Unset for a role that the job does not need, and for a reward that is no model.
  std::optional<ModelSource> reference;
  std::optional<ModelSource> critic;
  std::vector<std::optional<RewardSource>> rewards;
  JobData data;
  /// What the models, files and columns held when they were opened. Only rank 0 of a job that
  /// trains has them.
  Json fingerprints;

  /// The order in which the job takes its training examples.
  ExampleOrder order(const Job& job) const;

  /// Downloads what is missing. An InputError names the setting at fault.
  /// For planning, no weights are needed, and no tokenizer or data where the job bounds its
  /// prompts.
  static JobInputs open(const Job& job, bool for_planning = false,
                        ExampleStorage storage = ExampleStorage::kLists);
};

}  // namespace ebb
