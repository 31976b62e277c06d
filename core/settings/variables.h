#pragma once

#include <optional>
#include <string>
#include <vector>

/// The syntax of environment variables in a job's values.
namespace ebb::detail {

/// Literal text, followed by a `${NAME}` or `${NAME:default}` unless it ends the value.
struct ValuePart {
  std::string literal;
  std::string variable;  ///< Empty in the last part.
  std::optional<std::string> fallback;
};

/// Splits a value at its variables. `$${` stands for a literal `${`, and so does a `${` that no
/// variable's name follows, as in `${x^2}$`. An InputError starts with `origin`.
std::vector<ValuePart> split_at_variables(const std::string& text, const std::string& origin);

/// The spelling of `literal` that reads back as itself, whatever the environment holds.
std::string escape_variables(std::string literal);

/// The message for a variable that is not set and has no default.
std::string unset_variable_message(const std::string& name, const std::string& origin);

}  // namespace ebb::detail
