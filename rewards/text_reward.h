#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/json.h"
#include "rewards/text_reward_options.h"

namespace ebb {

/// A sample as rules, servers and programs see it.
struct RewardQuery {
  std::string prompt;    ///< As the policy read it: templated, with special tokens.
  std::string response;  ///< Without special tokens, but for those that the reward reads.
  std::string whole;     ///< The prompt and the response, with special tokens.
  Json label;            ///< Null if the data has none.
  Json columns;          ///< The prompt's record, for a program.
};

struct TextScores {
  std::vector<double> rewards;           ///< One for each query. All are finite, also in fp32.
  std::map<std::string, double> extras;  ///< Means of whatever else the judge reported.
  /// Why each of these queries could not be scored. Their rewards mean nothing.
  std::map<size_t, std::string> failures;
};

/// A reward that reads text. What it cannot score is an error, never a zero.
class TextReward {
 public:
  virtual ~TextReward() = default;
  virtual TextScores score(const std::vector<RewardQuery>& queries) = 0;
  /// Whether a query needs `prompt` and `whole`, which take longer to decode than the response.
  virtual bool reads_prompts() const { return true; }
  /// Like `score`, but queries that fail are listed in `failures` and the rest are still scored.
  /// By default, after a failure, each query is scored on its own.
  virtual TextScores score_what_it_can(const std::vector<RewardQuery>& queries);
};

/// Starts the program, if the reward is one. `name` starts every message.
std::unique_ptr<TextReward> make_text_reward(const TextRewardOptions& options,
                                             const std::string& name);

/// Throws an InputError if the reward could never score a prompt with this label.
void check_label(const TextRewardOptions& options, const Json& label);

}  // namespace ebb
