#pragma once

#include "rewards/regex.h"
#include "rewards/text_reward_options.h"

namespace ebb::detail {

/// Finds the score in a judge's reply.
class JudgeReplyReader {
 public:
  /// A bad `score_pattern` is an InputError.
  explicit JudgeReplyReader(const JudgeOptions& options);

  /// `body` is a chat completion. One that has no score is a PassingError.
  double score(const std::string& body) const;

 private:
  double value_of(const std::string& capture) const;

  std::map<std::string, double> verdicts_;
  rewards::Regex pattern_;
  std::string expected_;  ///< What the pattern finds, for messages.
};

}  // namespace ebb::detail
