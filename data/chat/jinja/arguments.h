#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "data/chat/jinja/value.h"

namespace ebb::jinja {

struct Arguments {
  List positional;
  std::vector<std::pair<std::string, Value>> named;

  /// For a callee that takes nothing.
  void expect_none() const { match({}); }

  /// The argument that was given for each name, by position or by that name. Any other argument
  /// is a Failure.
  std::vector<std::optional<Value>> match(std::span<const std::string_view> names) const;
};

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback = std::nullopt;  ///< Without one, the argument is required.
};

/// Declares a builtin's signature: `auto [old, count] = unpack(arguments, {{"old"}, {"n", -1}})`.
template <size_t N>
std::array<Value, N> unpack(const Arguments& arguments, const Parameter (&parameters)[N]) {
  std::array<std::string_view, N> names;
  for (size_t i = 0; i < N; ++i) names[i] = parameters[i].name;
  const std::vector<std::optional<Value>> given = arguments.match(names);
  std::array<Value, N> values;
  for (size_t i = 0; i < N; ++i) {
    check(given[i] || parameters[i].fallback, "the argument '", names[i], "' is missing");
    values[i] = given[i] ? *given[i] : *parameters[i].fallback;
  }
  return values;
}

/// The one argument of a builtin that takes exactly one.
Value only_argument(const Arguments& arguments);

/// Nothing for None, and otherwise the string.
std::optional<std::string> optional_string(const Value& value);

}  // namespace ebb::jinja
