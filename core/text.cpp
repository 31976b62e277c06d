#include "core/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <iomanip>

#include "core/edit_distance.h"
#include "core/error.h"

namespace ebb {

size_t find_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t code_point = 0;
    const auto length =
        utf8proc_iterate(bytes + at, static_cast<utf8proc_ssize_t>(text.size() - at), &code_point);
    if (length < 0) return at;
    at += length;
  }
  return std::string_view::npos;
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), length);
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string nearest(std::string_view word, const std::vector<std::string>& candidates) {
  word = word.substr(0, 256);  // Only a short word is near to any.
  const auto best = std::ranges::min_element(candidates, {}, [&](const std::string& candidate) {
    return detail::edit_distance(word, candidate);
  });
  return best == candidates.end() ? "" : *best;
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return concat(format_fixed(amount, 2), " ", kUnits[unit]);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  const auto two_digits = [](int64_t value) { return concat(value < 10 ? "0" : "", value); };
  if (whole < 60) return concat(whole, "s");
  if (whole < 3600) return concat(whole / 60, "m", two_digits(whole % 60), "s");
  return concat(whole / 3600, "h", two_digits(whole / 60 % 60), "m");
}

std::string format_fixed(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

std::optional<std::string> environment_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace ebb
