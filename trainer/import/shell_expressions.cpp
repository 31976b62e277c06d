#include "trainer/import/shell_expressions.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "trainer/import/open_text.h"
#include "trainer/import/shell_syntax.h"

namespace ebb::detail {
namespace {

struct Operator {
  std::string_view sign;
  std::string_view in_tests;
  int precedence;
  double (*apply)(double, double);
};

// A sign comes before the shorter ones that it starts with.
constexpr Operator kOperators[] = {
    {"**", "", 4, [](double a, double b) { return std::pow(a, b); }},
    {"*", "", 3, [](double a, double b) { return a * b; }},
    {"/", "", 3, [](double a, double b) { return std::trunc(a / b); }},
    {"%", "", 3, [](double a, double b) { return std::fmod(a, b); }},
    {"+", "", 2, [](double a, double b) { return a + b; }},
    {"-", "", 2, [](double a, double b) { return a - b; }},
    {"<=", "-le", 1, [](double a, double b) -> double { return a <= b; }},
    {">=", "-ge", 1, [](double a, double b) -> double { return a >= b; }},
    {"<", "-lt", 1, [](double a, double b) -> double { return a < b; }},
    {">", "-gt", 1, [](double a, double b) -> double { return a > b; }},
    {"==", "-eq", 0, [](double a, double b) -> double { return a == b; }},
    {"!=", "-ne", 0, [](double a, double b) -> double { return a != b; }},
};

/// Evaluates by precedence climbing. Anything that it cannot read makes the result NaN.
class Arithmetic {
 public:
  Arithmetic(std::string_view text, const std::function<std::string(const std::string&)>& variable)
      : rest_(text), variable_(variable) {}

  double whole() {
    const double value = expression(0, 0);
    return failed_ || !rest_.empty() ? NAN : value;
  }

 private:
  bool accept(std::string_view sign) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    if (!rest_.starts_with(sign)) return false;
    rest_.remove_prefix(sign.size());
    return true;
  }

  double expression(int least_precedence, int depth) {
    double value = operand(depth);
    while (!failed_ && accept("")) {
      const auto* found = std::ranges::find_if(
          kOperators, [&](const Operator& each) { return rest_.starts_with(each.sign); });
      if (found == std::end(kOperators) || found->precedence < least_precedence) break;
      accept(found->sign);
      const int next = found->precedence + (found->sign == "**" ? 0 : 1);
      value = found->apply(value, expression(next, depth + 1));
      failed_ = failed_ || !std::isfinite(value);
    }
    return value;
  }

  double operand(int depth) {
    failed_ = failed_ || depth > kMaxShellDepth;
    if (failed_) return 0;
    if (accept("-")) return -operand(depth + 1);
    if (accept("(")) {
      const double value = expression(0, depth + 1);
      failed_ = failed_ || !accept(")");
      return value;
    }
    const size_t name = shell_name_length(rest_);
    const std::string text(
        rest_.substr(0, name > 0 ? name : rest_.find_first_not_of("0123456789")));
    rest_.remove_prefix(text.size());
    const std::optional<double> value = to_number(name > 0 ? variable_(text) : text);
    failed_ = !value;
    return value.value_or(0);
  }

  std::string_view rest_;
  const std::function<std::string(const std::string&)>& variable_;
  bool failed_ = false;
};

class Test {
 public:
  using Words = std::span<const std::string>;

  Test(bool patterns, const fs::path& folder) : patterns_(patterns), folder_(folder) {}

  TestResult run(Words words) {
    const bool holds = any(words, 0);
    return {.holds = known_ ? std::optional(holds) : std::nullopt, .asked_about_files = on_files_};
  }

 private:
  /// Splits at the first `||`, or else at the first `&&`, that stands outside parentheses.
  bool any(Words words, int depth) {
    known_ = known_ && depth <= kMaxShellDepth;
    if (!known_) return false;
    for (const bool is_or : {true, false}) {
      const size_t at = is_or ? find(words, "||", "-o") : find(words, "&&", "-a");
      if (at == words.size()) continue;
      if (any(words.first(at), depth + 1) == is_or) return is_or;
      return any(words.subspan(at + 1), depth + 1);
    }
    if (words.size() > 1 && words[0] == "!") return !any(words.subspan(1), depth + 1);
    if (words.size() > 2 && words[0] == "(")
      return any(words.subspan(1, words.size() - 2), depth + 1);
    return simple(words);
  }

  static size_t find(Words words, std::string_view one, std::string_view other) {
    int open = 0;
    for (size_t i = 0; i < words.size(); ++i) {
      open += (words[i] == "(" ? 1 : 0) - (words[i] == ")" ? 1 : 0);
      if (i > 0 && open == 0 && (words[i] == one || words[i] == other)) return i;
    }
    return words.size();
  }

  bool simple(Words words) {
    if (words.size() > 3 || std::ranges::any_of(words, has_unknown_gap)) return unknown();
    if (words.size() == 3) return binary(words[0], words[1], words[2]);
    if (words.size() == 2) return unary(words[0], words[1]);
    return !words.empty() && !words[0].empty();
  }

  bool unary(const std::string& test, const std::string& text) {
    if (test == "-z" || test == "-n") return text.empty() == (test == "-z");
    if (test.size() != 2 || std::string_view("defrswx").find(test[1]) == std::string::npos) {
      return unknown();
    }
    on_files_ = true;
    std::error_code ignored;
    const fs::file_status status = fs::status(folder_ / text, ignored);
    return !text.empty() && (test == "-d"   ? fs::is_directory(status)
                             : test == "-f" ? fs::is_regular_file(status)
                                            : fs::exists(status));
  }

  bool binary(const std::string& left, const std::string& test, const std::string& right) {
    if (test == "=" || test == "==" || test == "!=") {
      return (left == right || (patterns_ && matches_pattern(left, right))) == (test != "!=");
    }
    const auto* found = std::ranges::find(kOperators, test, &Operator::in_tests);
    const std::optional<double> a = to_number(left);
    const std::optional<double> b = to_number(right);
    return found != std::end(kOperators) && a && b ? found->apply(*a, *b) != 0 : unknown();
  }

  bool unknown() { return known_ = false; }

  bool patterns_;
  const fs::path& folder_;
  bool known_ = true;
  bool on_files_ = false;
};

}  // namespace

std::optional<double> evaluate_arithmetic(
    std::string_view text, const std::function<std::string(const std::string&)>& variable) {
  const double value = Arithmetic(text, variable).whole();
  return std::abs(value) < 1e15 ? std::optional(value + 0.0) : std::nullopt;
}

TestResult evaluate_test(const std::vector<std::string>& words, bool patterns,
                         const fs::path& folder) {
  return Test(patterns, folder).run(words);
}

bool matches_pattern(const std::string& text, const std::string& pattern) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

}  // namespace ebb::detail
