#pragma once

#include <map>
#include <optional>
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
