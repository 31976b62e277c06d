#pragma once

#include <string_view>

namespace ebb::detail {

/// The fewest insertions, deletions and replacements of bytes that turn `from` into `to`.
size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace ebb::detail
