#pragma once

#include "rewards/text_reward_options.h"
#include "roles/settings.h"

namespace ebb {

/// One entry of a job's `rewards`. docs/rewards.md describes its keys.
struct RewardJob : ModelJob {
  enum class Output { kAuto, kProbability, kLogit };
  enum class Input { kAuto, kIds, kChat };

  std::string key;  ///< "rewards.0"
  std::string name;
  std::optional<TextRewardOptions> text;  ///< Unset if the reward is a model.
  std::optional<std::string> label;
  Output output = Output::kAuto;
  double weight = 1;
  Input input = Input::kAuto;
  std::optional<bool> normalize;  ///< Unset, it is the model's `normalize_reward`.
  SpecialTokenRule special_tokens = SpecialTokenRule::kAuto;
  std::optional<double> on_error;  ///< The score of a sample that fails. Unset, the job stops.
  std::optional<int64_t> source;   ///< The entry of `data.sources` that has it, if one does.

  bool applies_to(int64_t data_source) const { return source.value_or(data_source) == data_source; }
};

}  // namespace ebb
