#pragma once

#include <optional>
#include <string_view>

#include "core/json.h"

/// Helpers for the values of records, which files spell in several ways.
namespace ebb::detail {

std::string_view trimmed(std::string_view text);

/// Unlike `std::string::find`, takes linear time on texts that repeat themselves.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

void replace_all(std::string& text, std::string_view from, std::string_view to);

/// Returns the text of a string, and an empty text for any other value.
std::string_view text_of(const Json& value);

/// Returns the text in an object's field, and an empty text if there is none.
std::string_view text_in(const Json& object, const std::string& field);

/// Removes an object's field and returns it, or returns null if there is none.
Json take_field(Json& object, const std::string& field);

/// Returns the longest string anywhere in `value`, trimmed.
std::string_view longest_text(const Json& value);

/// Reads a number, a boolean or text that spells either, such as "False", as a number.
std::optional<double> flag_value(const Json& value);

/// Replaces text that spells a JSON object or list with that value, and says whether it did.
bool parse_json_text(Json& value);

/// Writes JSON with the spacing of Python's `json.dumps`, as the `tojson` filter does.
std::string json_text(const Json& value);

/// Returns the start of `text` in quotes and on one line, for a warning.
std::string excerpt(std::string_view text);

}  // namespace ebb::detail
