#include "rewards/replies.h"

#include <cmath>
#include <limits>

#include "core/secrets.h"
#include "core/stop_signal.h"
#include "core/text.h"

namespace ebb::rewards {

std::string json_line(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::optional<Json> parse_reply(std::string_view text) {
  try {
    return parse_json(text, "reply");
  } catch (const InputError&) {
    return std::nullopt;  // The user's input is not at fault, and the caller quotes the text.
  }
}

bool is_reward(const Json& value) {
  return value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max();
}

std::string excerpt(std::string_view text) { return excerpt(text, 200); }

std::string excerpt(std::string_view text, size_t max_bytes) {
  // The cut could halve a secret.
  const std::string redacted = detail::redact_secrets(text, max_bytes);
  text = redacted;
  std::string_view start = text.substr(0, max_bytes);
  start = start.substr(0, find_invalid_utf8(start));
  std::string shown = "'";
  for (const char byte : start) {
    if (byte == '\n') {
      shown += "\\n";
    } else {
      shown += static_cast<unsigned char>(byte) < ' ' ? ' ' : byte;
    }
  }
  return shown + (start.size() < text.size() ? "...'" : "'");
}

std::string describe_sample(const std::vector<RewardQuery>& queries, size_t index) {
  return concat("sample ", detail::sample_number(queries, index), " of ",
                detail::round_size(queries), " (response ", excerpt(queries[index].response), ")");
}

void ExtraMeans::add(const std::string& name, const Json& value, size_t samples) {
  if (!value.is_number() && !value.is_boolean()) return;
  const double number = value.is_number() ? value.get<double>() : value.get<bool>() ? 1 : 0;
  Total& total = totals_[name];
  total.sum += number * static_cast<double>(samples);
  total.samples += static_cast<double>(samples);
}

std::map<std::string, double> ExtraMeans::means() const {
  std::map<std::string, double> means;
  for (const auto& [name, total] : totals_) means[name] = total.sum / total.samples;
  return means;
}

}  // namespace ebb::rewards

namespace ebb::detail {

int64_t sample_number(const std::vector<RewardQuery>& queries, size_t index) {
  return 1 + (queries[index].round ? queries[index].index : static_cast<int64_t>(index));
}

int64_t round_size(const std::vector<RewardQuery>& queries) {
  return queries.front().round ? queries.front().round->samples : std::ssize(queries);
}

void give_up(const rewards::PassingError& failure, const std::string& reason) {
  if (is_timeout(failure)) throw Timeout(failure.what(), "; ", reason);
  throw Error(failure.what(), "; ", reason);
}

void throw_if_stopped(const std::stop_token& cancellation) {
  StopSignal::throw_if_pending();
  require(!cancellation.stop_requested(), "the reward was cancelled");
}

}  // namespace ebb::detail
