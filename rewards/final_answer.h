#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

/// Finds the answer in a text, and gives it a form that can be compared.
namespace ebb::rewards {

int64_t count_characters(std::string_view text);

/// Without Unicode's white space at either end.
std::string trimmed(const std::string& text);

/// As verl reads it: the last "#### number" in the final 300 characters, without commas.
std::optional<std::string> gsm8k_answer(std::string_view response);

/// The number that a label is, or that follows its last "####", without commas.
std::optional<std::string> gsm8k_label(const std::string& label);

/// What the last \boxed{...} holds. Nothing if there is none, or if it is never closed.
std::optional<std::string> last_box(std::string_view text);

/// One spelling for LaTeX that differs only in how it is typeset. It does no arithmetic.
std::string normalised_latex(std::string latex);

}  // namespace ebb::rewards

namespace ebb::detail {

/// An answer that is longer than this is not read as LaTeX, so that no response is slow to score.
constexpr size_t kMaxLatexBytes = 4096;

/// The last "#### number" in the final `window` characters, without commas or a final point. A
/// window of 0 is the whole response.
std::optional<std::string> last_marked_number(std::string_view response, int64_t window);

/// The rest of the line after the last "Answer:", in any case and with any Markdown emphasis. If
/// that is blank, it is the next line that is not.
std::optional<std::string> last_answer_line(const std::string& text);

}  // namespace ebb::detail
