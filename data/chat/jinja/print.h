#pragma once

#include <optional>
#include <string>

#include "data/chat/jinja/arguments.h"

/// Values as text, exactly as Python writes them.
namespace ebb::jinja {

/// Python's `str`.
std::string to_text(const Value& value);

/// Python's `repr`.
std::string to_repr(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;  ///< Without one, everything is on one line.
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

/// Python's `json.dumps`.
std::string to_json(const Value& value, const JsonStyle& style);

/// `pattern % values`, for `%s`, `%r`, `%d` and `%%`.
std::string format_percent(const std::string& pattern, const List& values);

/// `pattern.format(...)`, for `{}`, `{0}` and `{name}`.
std::string format_braces(const std::string& pattern, const Arguments& arguments);

}  // namespace ebb::jinja
