#include "rewards/math_answer.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/text.h"
#include "rewards/final_answer.h"
#include "rewards/latex_arithmetic.h"
#include "rewards/regex.h"

namespace ebb::detail {
namespace {

using enum Value::Form;
using rewards::Regex;

/// `math-verify` rounds decimals to six places.
constexpr int kRoundingScale = 1'000'000;
constexpr long double kApproximateTolerance = 1e-15;

/// Removes Markdown, math delimiters and sizes, and gives spaces and separators one spelling.
std::string without_markup(const std::string& answer) {
  static const std::vector<Rewrite> rewrites = {
      // The end of a matrix row, \\, does not start a command.
      {Regex(R"((\\\\)|\\(?:left|right|[bB]igg?[lr]?|(?:display|text)style)(?![a-zA-Z]))"
             R"(|\\[!()[\]]|\\?\$|`)"),
       "$1"},
      {Regex(R"((\\\\)|\\[,;: ]|\\q?quad|~)"), "$1 "},
      {Regex(R"(\s+)"), " "},
      {Regex(R"(^[ *]+|(?<![ *.])[ *.]++$)"), ""},
      {Regex(R"(\{,\})"), ","},
      {Regex(R"(,? ?(?:\\text\{ ?(?:and|or) ?\}|(?<= )(?:and|or) ))"), ", "},
      {Regex("[−–]"), "-"},
  };
  return rewritten(answer, rewrites);
}

/// Matches the units after a number, such as "\text{ cm}^2", " apples" or " m/s".
Regex trailing_units() {
  // i and e are numbers, even in upright type.
  const std::string in_text =
      R"(\\(?:text[a-z]*|mathrm|mbox)\{(?![ie]\})[^{}\d]*+(?:(?<=\^)\d)?\})";
  const std::string word =
      R"((?<=[ /])(?!hundred|thousand|[a-z]+illion|dozen|squared|cubed)[a-zA-Z]{3,}+)";
  // 2m is a product, and 2 m is a length.
  const std::string symbol =
      R"((?:[kcm]m|[km]g|m[lL]|ft|lb|oz|hr|sq|in|st|nd|rd|th|(?<=[ /])[mgshL])\b)";
  const std::string unit =
      "(?>" + in_text + "|" + word + "|" + symbol + R"()(?:\^(?:\d|\{-?\d\})|[²³])?)";
  return Regex(R"((?<=[\d})%]|\\pi) ?)" + unit + "(?: ?+[/*]? ?" + unit + ")*+$");
}

/// Leaves of a numeric answer what `evaluate_latex` reads, and a final "%".
std::string as_arithmetic(const std::string& answer) {
  static const std::vector<Rewrite> rewrites = {
      {Regex(R"(\\(?:text[a-z]*|math(?:rm|bf)|mbox|boldsymbol)\{ ?(?=[-+.\d\\]))"
             R"(((?:[^{}]|\{[^{}]*+\})*+)\})"),
       " $1"},
      {Regex(R"(\\%|\\text\{ ?percent ?\}|percent\b)"), "%"},
      {Regex(R"([€£¥₹]|\\l?dots|(?:\^ ?\\circ|\^\{\\circ\}|°|\\degree)(?: ?[CF]\b)?)"), ""},
      {Regex(R"(\\times|\\cdot|[×·⋅]|(?<=\d) ?x ?(?=10\^))"), "*"},
      {Regex(R"(\\div|[÷:])"), "/"},
      {Regex(R"(\\(?:[cdst]|nice)frac)"), R"(\frac)"},
      {Regex("π"), R"(\pi)"},
      {Regex(" +"), " "},
      {Regex("^ | $"), ""},
      {Regex(R"(^[a-zA-Z' ]+ (?:is|are) )"), ""},
      {trailing_units(), ""},
      {Regex(R"(^(-?\d+) ([1-9]\d*) ?/ ?(\d+)(?= ?%?$))"), R"($1\frac{$2}{$3})"},
  };
  return rewritten(answer, rewrites);
}

/// An answer that is one number, such as "x = 12.5\%".
struct Number {
  Value written;  ///< 12.5 for 12.5%.
  Rational value;
  bool is_percent = false;
  std::string left_side;  ///< What precedes the first "=", without spaces.
  bool has_point = false;
};

std::optional<Number> read_number(std::string answer) {
  static const Regex before_number(R"(^(?:(?!\\[lgn]e)[^,;<>!])*(?:=|\\approx|≈))");
  const size_t equals = answer.find('=');
  std::string left_side = answer.substr(0, equals == std::string::npos ? 0 : equals);
  std::erase(left_side, ' ');
  answer = as_arithmetic(before_number.replace_all(answer, ""));
  const bool is_percent = answer.ends_with('%');
  if (is_percent) answer.pop_back();
  try {
    const Value written = evaluate_latex(answer);
    return Number{written, written.number / Rational(is_percent ? 100 : 1), is_percent, left_side,
                  answer.find('.') != std::string::npos};
  } catch (const NotANumber&) {
    return std::nullopt;
  }
}

/// 0.333333 is 1/3. An integer has no digits to round, and numbers that round to 0 have none left.
bool same_when_rounded(const Number& left, const Number& right) {
  if (left.written.form != kDecimal && right.written.form != kDecimal) return false;
  const auto is_integer = [](const Number& number) {
    return number.written.form != kDecimal && number.value.is_integer();
  };
  const auto rounded = [](const Number& number) {
    return (number.value * Rational(kRoundingScale)).rounded();
  };
  return !is_integer(left) && !is_integer(right) && !rounded(left).is_zero() &&
         rounded(left) == rounded(right);
}

/// A question that asks for a percentage is answered by 9 as well as by 9%.
bool same_but_for_percent(const Number& left, const Number& right) {
  const auto is_count = [](const Number& number) {
    const Value& value = number.written;
    return !number.has_point && value.form != kDecimal && !value.number.is_negative() &&
           value.number.is_integer();
  };
  return is_count(left) && is_count(right) && left.written.number == right.written.number;
}

bool same_approximately(const Number& left, const Number& right) {
  if (left.written.form != kApproximate && right.written.form != kApproximate) return false;
  return std::abs(left.value.approximate() / right.value.approximate() - 1) < kApproximateTolerance;
}

bool same_number(const Number& right, const Number& given) {
  // The label "x = 5" is answered by 5, but the label "2x + y = 5" is not.
  static const Regex variable(R"(^\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?:\([^()]*\))?$)");
  if (!right.left_side.empty() && right.left_side != given.left_side &&
      !(given.left_side.empty() && variable.found_in(right.left_side))) {
    return false;
  }
  try {
    return right.value == given.value || same_but_for_percent(right, given) ||
           same_approximately(right, given) || same_when_rounded(right, given);
  } catch (const NotANumber&) {
    return false;  // A number this close to the limit on digits cannot be rounded.
  }
}

/// An answer with commas, such as a tuple, an interval or a set.
struct List {
  std::string brackets;  ///< "(]" for (1, 2]. A set has none, and its order does not matter.
  std::vector<std::string> entries;
};

/// Splits at the commas outside any brackets. Returns nothing if a bracket closes too early.
std::vector<std::string> split_entries(std::string_view text) {
  std::vector<std::string> entries(1);
  int depth = 0;
  for (const char character : text) {
    if (character == '(' || character == '[' || character == '{') ++depth;
    if ((character == ')' || character == ']' || character == '}') && --depth < 0) return {};
    if (character == ',' && depth == 0) {
      entries.emplace_back();
    } else if (character != ' ' || !entries.back().empty()) {
      entries.back() += character;
    }
  }
  return entries;
}

std::optional<List> read_list(std::string_view text) {
  List list{.entries = split_entries(text)};
  if (list.entries.size() > 1) return list;
  if (text.starts_with("\\{") && text.ends_with("\\}")) {
    list.entries = split_entries(text.substr(2, text.size() - 4));
  } else if ((text.starts_with('(') || text.starts_with('[')) &&
             (text.ends_with(')') || text.ends_with(']'))) {
    list = {{text.front(), text.back()}, split_entries(text.substr(1, text.size() - 2))};
  }
  return list.entries.size() > 1 ? std::optional(list) : std::nullopt;
}

bool same_entry(const std::string& right, const std::string& given) {
  const std::optional<Number> right_number = read_number(right);
  const std::optional<Number> given_number = read_number(given);
  if (right_number && given_number) return same_number(*right_number, *given_number);
  static const Regex word("^[a-zA-Z]{2,}$");
  const std::string right_text = rewards::normalised_latex(right);
  const std::string given_text = rewards::normalised_latex(given);
  return word.found_in(right_text) ? lower_case(right_text) == lower_case(given_text)
                                   : same_text_or_decimal(right_text, given_text);
}

bool same_list(const List& right, List given) {
  if (right.brackets != given.brackets || right.entries.size() != given.entries.size()) {
    return false;
  }
  if (!right.brackets.empty()) return std::ranges::equal(right.entries, given.entries, same_entry);
  for (const std::string& entry : right.entries) {
    const auto match = std::ranges::find_if(
        given.entries, [&](const std::string& other) { return same_entry(entry, other); });
    if (match == given.entries.end()) return false;
    given.entries.erase(match);
  }
  return true;
}

}  // namespace

bool same_math_answer(const std::string& right, const std::string& given) {
  if (std::max(right.size(), given.size()) > kMaxLatexBytes) {
    return same_text_or_decimal(rewards::normalised_latex(right), rewards::normalised_latex(given));
  }
  const std::string right_text = without_markup(right);
  const std::string given_text = without_markup(given);
  const std::optional<List> right_list = read_list(right_text);
  const std::optional<List> given_list = read_list(given_text);
  // 1,000 has a comma, and is no list.
  if (right_list && given_list && !read_number(right_text) && !read_number(given_text)) {
    return same_list(*right_list, *given_list);
  }
  return same_entry(right_text, given_text);
}

}  // namespace ebb::detail
