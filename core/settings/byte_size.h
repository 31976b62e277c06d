#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ebb::detail {

/// What `parse_byte_size` accepts, for messages.
constexpr const char* kByteSizeExamples = "a size such as 24GiB or 500MB";

/// Reads a number with an optional decimal or binary unit, such as "1.5GB" or "24 GiB".
std::optional<int64_t> parse_byte_size(const std::string& text);

}  // namespace ebb::detail
