#include "core/settings/variables.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "core/error.h"

namespace ebb::detail {
namespace {

/// Dots, hyphens and spaces count as part of a name, so that a mistyped variable or an OmegaConf
/// interpolation is refused instead of being taken for text.
bool starts_with_name(std::string_view text) {
  const auto end = std::ranges::find_if_not(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '-' ||
           letter == ' ';
  });
  return end != text.begin() && (end == text.end() || *end == '}' || *end == ':' || *end == '$');
}

}  // namespace

std::vector<ValuePart> split_at_variables(const std::string& text, const std::string& origin) {
  std::vector<ValuePart> parts(1);
  size_t done = 0;
  for (size_t open = 0; (open = text.find("${", done)) != std::string::npos;) {
    const bool escaped = open > done && text[open - 1] == '$';
    parts.back().literal += text.substr(done, open - done - (escaped ? 1 : 0));
    done = open + 2;
    if (escaped || !starts_with_name(std::string_view(text).substr(done))) {
      parts.back().literal += "${";
      continue;
    }
    const size_t close = text.find('}', done);
    require_input(close != std::string::npos && text.find("${", done) > close, origin, ": '", text,
                  "': expected ${NAME} or ${NAME:default}, not nested; write $${ for a literal ${");
    const std::string inside = text.substr(done, close - done);
    const size_t colon = inside.find(':');
    parts.back().variable = inside.substr(0, colon);
    if (colon != std::string::npos) parts.back().fallback = inside.substr(colon + 1);
    parts.emplace_back();
    done = close + 1;
  }
  parts.back().literal += text.substr(done);
  return parts;
}

std::string escape_variables(std::string literal) {
  for (size_t open = 0; (open = literal.find("${", open)) != std::string::npos; open += 3) {
    literal.insert(open, 1, '$');
  }
  return literal;
}

std::string unset_variable_message(const std::string& name, const std::string& origin) {
  return concat(origin, ": the environment variable ", name,
                " is not set, and has no default; write $${ for a literal ${");
}

}  // namespace ebb::detail
