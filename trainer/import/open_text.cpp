#include "trainer/import/open_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iomanip>

#include "core/error.h"
#include "core/settings/variables.h"

namespace ebb::detail {
namespace {

constexpr char kUnset = '\x01';
constexpr char kUnknown = '\x02';
constexpr char kEnd = '\x03';
constexpr char kSpace = '\x1f';

/// Calls `visit(part, kind)` for each gap, and with a `kind` of 0 for each text between gaps.
template <typename Visit>
void for_each_part(std::string_view text, const Visit& visit) {
  const std::string marks = {kUnset, kUnknown};
  for (size_t at = 0; at < text.size();) {
    const size_t begin = std::min(text.find_first_of(marks, at), text.size());
    visit(std::string(text.substr(at, begin - at)), '\0');
    if (begin == text.size()) return;
    const size_t end = std::min(text.find(kEnd, begin), text.size());
    std::string source(text.substr(begin + 1, end - begin - 1));
    std::ranges::replace(source, kSpace, ' ');
    visit(source, text[begin]);
    at = end + 1;
  }
}

}  // namespace

std::string unset_variable_gap(std::string_view name) {
  return concat(kUnset, "${", name, "}", kEnd);
}

std::string unknown_gap(std::string_view source) {
  std::string inside = spell_gaps(source);
  std::ranges::replace_if(inside, [](unsigned char letter) { return letter <= ' '; }, kSpace);
  return kUnknown + inside + kEnd;
}

bool has_unknown_gap(std::string_view text) { return text.find(kUnknown) != std::string::npos; }

std::string without_unset_variables(std::string_view text) {
  std::string result;
  for_each_part(text, [&](const std::string& part, char kind) {
    if (kind != kUnset) result += kind == kUnknown ? unknown_gap(part) : part;
  });
  return result;
}

std::vector<std::string> gaps_of(std::string_view text) {
  std::vector<std::string> gaps;
  for_each_part(text, [&](const std::string& part, char kind) {
    if (kind != '\0') gaps.push_back(part);
  });
  return gaps;
}

std::string spell_gaps(std::string_view text, bool for_job) {
  std::string result;
  for_each_part(text, [&](const std::string& part, char kind) {
    result += for_job && kind == '\0' ? escape_variables(part) : part;
  });
  return result;
}

std::optional<double> to_number(std::string_view text) {
  double number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || stop != text.data() + text.size() || !std::isfinite(number)) {
    return std::nullopt;
  }
  return number;
}

std::string to_text(double number) { return concat(std::setprecision(15), number); }

}  // namespace ebb::detail
