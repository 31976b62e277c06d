#pragma once

#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "rewards/reward.h"

/// What the kinds of reward share in reading the reply of a server or a program, and in reporting
/// on it.
namespace ebb::rewards {

/// A failure that another attempt may not meet.
class PassingError : public Error {
 public:
  using Error::Error;
};

/// One line. Bytes that are not UTF-8 become U+FFFD.
std::string json_line(const Json& value);

/// Nothing if the text is not JSON.
std::optional<Json> parse_reply(std::string_view text);

/// Whether it is a number that is finite in fp32.
bool is_reward(const Json& value);

/// The start of the text in quotes, on one line and without control characters.
std::string excerpt(std::string_view text);
std::string excerpt(std::string_view text, size_t max_bytes);

/// "sample 3 of 64 (response '...')".
std::string describe_sample(const std::vector<RewardQuery>& queries, size_t index);

/// Means by name, over the samples that reported each.
class ExtraMeans {
 public:
  /// Takes a number or a truth value that stands for `samples` samples, and ignores all else.
  void add(const std::string& name, const Json& value, size_t samples = 1);

  std::map<std::string, double> means() const;

 private:
  struct Total {
    double sum = 0;
    double samples = 0;
  };

  std::map<std::string, Total> totals_;
};

}  // namespace ebb::rewards

namespace ebb::detail {

/// A server or a program has not answered in time.
class Timeout : public rewards::PassingError {
 public:
  using PassingError::PassingError;
};

inline bool is_timeout(const Error& error) {
  return dynamic_cast<const Timeout*>(&error) != nullptr;
}

/// A query's place in its round, from 1, and the number of samples in that round.
int64_t sample_number(const std::vector<RewardQuery>& queries, size_t index);
int64_t round_size(const std::vector<RewardQuery>& queries);

/// Throws the failure of the last attempt, followed by `reason`. A Timeout stays one.
[[noreturn]] void give_up(const rewards::PassingError& failure, const std::string& reason);

/// Throws an Error, to end a long wait, if a stop signal is pending or the reward is cancelled.
void throw_if_stopped(const std::stop_token& cancellation);

}  // namespace ebb::detail
