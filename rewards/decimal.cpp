#include "rewards/decimal.h"

#include <charconv>

namespace ebb::detail {
namespace {

bool take_one_of(std::string_view& text, std::string_view characters) {
  if (text.empty() || characters.find(text.front()) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

/// Removes a leading sign, and returns whether it was a minus.
bool take_sign(std::string_view& text) {
  const bool minus = text.starts_with('-');
  take_one_of(text, "+-");
  return minus;
}

}  // namespace

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

std::string take_grouped_digits(std::string_view& text, std::string_view separators) {
  std::string digits(take_digits(text));
  if (digits.empty() || digits.size() > 3 || digits.front() == '0') return digits;
  for (std::string_view rest = text; take_one_of(rest, separators); text = rest) {
    const std::string_view group = take_digits(rest);
    if (group.size() != 3) break;
    digits += group;
  }
  return digits;
}

std::optional<Decimal> Decimal::parse(std::string_view text) {
  const bool negative = take_sign(text);
  std::string digits = take_grouped_digits(text, ",");
  const std::string_view fraction = take_one_of(text, ".") ? take_digits(text) : "";
  digits += fraction;
  int32_t power = 0;
  if (take_one_of(text, "eE")) {
    const bool minus = take_sign(text);
    const std::string_view written = take_digits(text);
    if (std::from_chars(written.begin(), written.end(), power).ec != std::errc()) {
      return std::nullopt;
    }
    if (minus) power = -power;
  }
  if (digits.empty() || !text.empty()) return std::nullopt;

  const size_t first = digits.find_first_not_of('0');
  if (first == std::string::npos) return Decimal{};
  const size_t end = digits.find_last_not_of('0') + 1;
  return Decimal{negative, digits.substr(first, end - first),
                 power - std::ssize(fraction) + static_cast<int64_t>(digits.size() - end)};
}

bool same_text_or_decimal(std::string_view left, std::string_view right) {
  if (left == right) return true;
  const std::optional<Decimal> number = Decimal::parse(left);
  return number && number == Decimal::parse(right);
}

}  // namespace ebb::detail
