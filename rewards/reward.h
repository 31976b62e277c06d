#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "core/json.h"
#include "data/tokenizer/tokenizer.h"
#include "rewards/text_reward_options.h"
#include "rollout/finish_reason.h"

namespace ebb {

/// Where in the run a sample is scored.
struct RunProgress {
  int64_t step = 0;  ///< Counts from 1. A validation has the step before it, and `ebb eval` has 0.
  int64_t total_steps = 0;
  bool validation = false;
};

/// The samples of one rollout. A reward may get them in several calls, as they end.
struct ScoringRound {
  int64_t samples = 0;
  std::set<std::string> column_names;  ///< The columns that any of their records has.
};

/// A sample as a reward sees it. Of an episode, `response` and `response_ids` hold only what the
/// policy has sampled.
struct RewardQuery {
  std::string prompt;    ///< As the policy read it: templated, with special tokens.
  std::string response;  ///< Without special tokens, but for those that the reward reads.
  std::string whole;     ///< The prompt and the response, with special tokens.
  Json label;            ///< Null if the data has none.
  Json columns;          ///< The prompt's record, for a program or a registered reward.
  Tokens response_ids;
  FinishReason finish_reason = FinishReason::kLength;
  Json content;  ///< The prompt's text or messages, before the chat template.
  int64_t prompt_tokens = 0;
  int64_t group = 0;  ///< Its prompt's index among the prompts that are scored together.
  RunProgress progress;
  /// If it is null, the queries of one call are the whole round.
  std::shared_ptr<const ScoringRound> round;
  int64_t index = 0;  ///< The sample's place in its `round`.
  Json messages;      ///< An episode's conversation, prompt included. It is null for a single turn.
  int64_t prompt_messages = 0;
};

/// A further value that a reward reports for `samples` samples.
struct RewardExtra {
  std::string name;
  Json value;
  size_t samples = 1;
};

struct RewardScores {
  std::vector<double> rewards;           ///< One for each query. All are finite, also in fp32.
  std::map<std::string, double> extras;  ///< Means of further values, which become metrics.
  /// Why each of these queries could not be scored. Their rewards mean nothing.
  std::map<size_t, std::string> failures;
  /// For each query, the values that `extras` are the means of. A reward need not fill this.
  std::vector<std::vector<RewardExtra>> extras_by_query;
};

/// A reward that is no model: a rule, a server, a program, or one that `register_reward` adds. A
/// sample that it cannot score is an Error, never a zero.
class Reward {
 public:
  virtual ~Reward() = default;
  virtual RewardScores score(const std::vector<RewardQuery>& queries) = 0;
  /// Whether a query needs `prompt` and `whole`, which take longer to decode than the response.
  virtual bool reads_prompts() const { return true; }
  /// Like `score`, but queries that fail are listed in `failures` and the rest are still scored.
  /// By default, after a failure, each query is scored on its own.
  virtual RewardScores score_what_it_can(const std::vector<RewardQuery>& queries);
  /// Makes a `score` that waits on another thread fail soon. The reward is of no further use.
  virtual void cancel() {}

  /// What must have ended before the reward can score a sample: the sample, its group or its round.
  enum class Unit { kSample, kGroup, kRound };
  virtual Unit unit() const { return Unit::kRound; }

  /// How many threads may score samples of one round at once.
  virtual int64_t concurrency() const { return 1; }
};

/// Starts the program, if the reward is one. `name` starts every message.
std::unique_ptr<Reward> make_text_reward(const TextRewardOptions& options, const std::string& name);

/// Throws an InputError if the reward could never score a prompt with this label.
void check_label(const TextRewardOptions& options, const Json& label);

}  // namespace ebb
