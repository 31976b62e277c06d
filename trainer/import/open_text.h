#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// A script's values can have gaps, which only running it would fill. A gap is kept inside the
/// text, between control characters, so that it survives assignments and the splitting of words.
namespace ebb::detail {

/// The gap for a variable that is not set. Conditions take it to be empty, and a job gets
/// `${NAME}`.
std::string unset_variable_gap(std::string_view name);

/// The gap for a value that is not known or must not be shown. `source` is how it was written.
std::string unknown_gap(std::string_view source);

bool has_unknown_gap(std::string_view text);

/// The text as the shell has it, where a variable that is not set is empty.
std::string without_unset_variables(std::string_view text);

/// How each gap was written, such as `${DATA}` or `$(hostname)`.
std::vector<std::string> gaps_of(std::string_view text);

/// The text with each gap as it was written. With `for_job`, any other `${` is escaped.
std::string spell_gaps(std::string_view text, bool for_job = false);

/// The whole text as a finite number.
std::optional<double> to_number(std::string_view text);

/// The number with up to 15 digits, which hides the rounding of a product.
std::string to_text(double number);

}  // namespace ebb::detail
