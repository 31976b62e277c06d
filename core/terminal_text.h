#pragma once

#include <string>
#include <string_view>

namespace ebb::detail {

/// Returns `text` with everything that a terminal would act on spelled out, such as `\x1b` for the
/// escape character. That covers control characters other than newlines and tabs, the characters
/// that reorder a line, and bytes that are not UTF-8.
std::string escape_control_characters(std::string_view text);

}  // namespace ebb::detail
