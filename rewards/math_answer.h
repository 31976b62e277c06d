#pragma once

#include <string>

namespace ebb::detail {

/// Whether the answer `given` means the same as `right`, for the rule `math`. Numbers are compared
/// by value, with the conventions of the `math-verify` package; lists entry by entry; and anything
/// else as LaTeX text. docs/rewards.md has the details.
bool same_math_answer(const std::string& right, const std::string& given);

}  // namespace ebb::detail
