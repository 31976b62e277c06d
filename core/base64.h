#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ebb::detail {

std::string to_base64(std::span<const uint8_t> bytes);

/// Throws an Error if the text is not padded Base64.
std::vector<uint8_t> from_base64(std::string_view text);

}  // namespace ebb::detail
