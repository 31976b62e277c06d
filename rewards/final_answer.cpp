#include "rewards/final_answer.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "core/text.h"
#include "rewards/regex.h"

namespace ebb::rewards {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr int64_t kGsm8kCharacters = 300;

bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

std::string_view last_characters(std::string_view text, int64_t count) {
  size_t start = text.size();
  while (start > 0 && count > 0) count -= starts_character(text[--start]) ? 1 : 0;
  return text.substr(start);
}

/// An optional minus and then digits, points and commas. Empty if the text starts otherwise.
std::string_view leading_number(std::string_view text) {
  const size_t sign = text.starts_with('-') ? 1 : 0;
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789.,", sign));
  return number.size() > sign ? number : "";
}

std::string without_commas(std::string_view number) {
  std::string digits(number);
  std::erase(digits, ',');
  return digits;
}

/// The last "#### number" in the text, without commas.
std::optional<std::string> last_number_after_mark(std::string_view text) {
  constexpr std::string_view kMark = "#### ";
  for (size_t at = 0; (at = text.rfind(kMark)) != kNowhere; text = text.substr(0, at)) {
    const std::string_view number = leading_number(text.substr(at + kMark.size()));
    if (!number.empty()) return without_commas(number);
  }
  return std::nullopt;
}

using detail::Rewrite;

/// Applied in this order.
const std::vector<Rewrite>& latex_rewrites() {
  static const std::vector<Rewrite> rewrites = {
      // Sizes and spacing. The end of a matrix row, \\, does not start a command.
      {Regex(R"((\\\\)|\\(?:left|right|displaystyle|q?quad)(?![a-zA-Z])|\\[!,;: ]|~)"), "$1"},
      {Regex(R"(\\?[$%]|\^\\circ|\^\{\\circ\}|°)"), ""},
      {Regex("−"), "-"},
      {Regex(R"(\\[dt]frac)"), R"(\frac)"},
      // A unit after a number.
      {Regex(R"((?<=[\d}])\s*\\(?:text|mbox)\{ [^{}]*\}(?:\^\d)?\s*$)"), ""},
      {Regex(R"(\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\})"), "$1"},
      {Regex(R"(\s+)"), ""},
      {Regex(R"(^[a-zA-Z]=|\.$)"), ""},
      {Regex(R"((?<!\d)\.(?=\d))"), "0."},
      {Regex(R"(^(-?)(\d+)/(\d+)$)"), R"($1\frac{$2}{$3})"},
      // \frac{1}{2} is \frac12, and x^{2} is x^2.
      {Regex(R"((?<!\\)\{([^{}\\])\})"), "$1"},
      {Regex(R"(^(-?\d{1,3}),(\d{3})(?:,(\d{3}))?(?:,(\d{3}))?(\.\d+)?$)"), "$1$2$3$4$5"},
  };
  return rewrites;
}

}  // namespace

int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, starts_character);
}

std::string trimmed(const std::string& text) {
  static const Regex edges(R"(^\s+|(?<!\s)\s++\z)");
  return edges.replace_all(text, "");
}

std::optional<std::string> gsm8k_answer(std::string_view response) {
  return last_number_after_mark(last_characters(response, kGsm8kCharacters));
}

std::optional<std::string> gsm8k_label(const std::string& label) {
  constexpr std::string_view kMark = "####";
  const size_t at = label.rfind(kMark);
  const std::string number = trimmed(at == kNowhere ? label : label.substr(at + kMark.size()));
  if (leading_number(number) != number || number.find_first_of("0123456789") == kNowhere) {
    return std::nullopt;
  }
  return without_commas(number);
}

std::optional<std::string> last_box(std::string_view text) {
  constexpr std::string_view kCommand = "\\boxed";
  const size_t command = text.rfind(kCommand);
  if (command == kNowhere) return std::nullopt;
  const size_t open = text.find_first_not_of(' ', command + kCommand.size());
  if (open == kNowhere || text[open] != '{') return std::nullopt;
  int64_t depth = 0;
  for (size_t at = open; at < text.size(); ++at) {
    if (text[at] == '\\') {
      ++at;  // \{ and \} need no partner.
    } else if (text[at] == '{') {
      ++depth;
    } else if (text[at] == '}' && --depth == 0) {
      return std::string(text.substr(open + 1, at - open - 1));
    }
  }
  return std::nullopt;
}

std::string normalised_latex(std::string latex) {
  if (latex.size() <= detail::kMaxLatexBytes) {
    return detail::rewritten(std::move(latex), latex_rewrites());
  }
  std::erase_if(latex, [](unsigned char byte) { return std::isspace(byte); });
  return latex;
}

}  // namespace ebb::rewards

namespace ebb::detail {

using rewards::kNowhere;

std::optional<std::string> last_marked_number(std::string_view response, int64_t window) {
  std::optional<std::string> number = rewards::last_number_after_mark(
      window > 0 ? rewards::last_characters(response, window) : response);
  if (number) number->erase(number->find_last_not_of('.') + 1);
  return number;
}

std::optional<std::string> last_answer_line(const std::string& text) {
  constexpr std::string_view kWord = "answer";
  const std::string lower = lower_case(text);
  std::string_view before = lower;
  for (size_t at = 0; (at = before.rfind(kWord)) != kNowhere; before = before.substr(0, at)) {
    const size_t colon = text.find_first_not_of("*_ ", at + kWord.size());
    if (colon == kNowhere || text[colon] != ':') continue;
    constexpr const char* kBlank = "*_$ \t\r\n";
    size_t start = text.find_first_not_of(kBlank, colon + 1);
    // Display math may open on a line of its own.
    if (start != kNowhere && text.compare(start, 2, "\\[") == 0) {
      start = text.find_first_not_of(kBlank, start + 2);
    }
    if (start == kNowhere) return std::nullopt;
    std::string line = text.substr(start, text.find('\n', start) - start);
    // Emphasis that opened before the answer closes after it, where a unit may follow.
    static const rewards::Regex closing(R"((?<=[^\s*_^\\])(?:\*\*|__?)(?=[\s.]|$))");
    return line.size() > kMaxLatexBytes ? line : closing.replace_all(line, "");
  }
  return std::nullopt;
}

}  // namespace ebb::detail
