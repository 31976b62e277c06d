#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"

/// The shell's arithmetic and tests. A result is empty where it cannot be worked out.
namespace ebb::detail {

/// The value of what stands in `$((...))`. `variable` gives the text of a name.
std::optional<double> evaluate_arithmetic(
    std::string_view text, const std::function<std::string(const std::string&)>& variable);

struct TestResult {
  std::optional<bool> holds;
  bool asked_about_files = false;  ///< Then it may differ on the machine that the script is for.
};

/// The result of the expanded `words` between `[` and `]`, or with `patterns` between `[[` and
/// `]]`.
TestResult evaluate_test(const std::vector<std::string>& words, bool patterns,
                         const fs::path& folder);

bool matches_pattern(const std::string& text, const std::string& pattern);

}  // namespace ebb::detail
