#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ebb::detail {

/// A decimal number of any length: `digits` times ten to the power of `exponent`. Equal numbers
/// have equal fields, so comparing them needs no arithmetic.
struct Decimal {
  /// Reads a whole text such as "-042", "1,080.50", "72." or "1e-05". Returns nothing otherwise.
  static std::optional<Decimal> parse(std::string_view text);

  bool operator==(const Decimal&) const = default;

  bool negative = false;
  std::string digits;  ///< Has no zero at either end, and is empty for the number 0.
  int64_t exponent = 0;
};

/// Whether two texts are the same, or spell the same decimal number.
bool same_text_or_decimal(std::string_view left, std::string_view right);

/// Removes the ASCII digits at the start of `text`, and returns them.
std::string_view take_digits(std::string_view& text);

/// As `take_digits`, but also takes groups of three digits that follow one of `separators`. The
/// result has no separators.
std::string take_grouped_digits(std::string_view& text, std::string_view separators);

}  // namespace ebb::detail
