/// Turns a record's label into the answers that a rule accepts. A table gives the same answers in
/// every file format, although CSV holds numbers and lists as text.

#include <sstream>

#include "rewards/decimal.h"
#include "rewards/final_answer.h"
#include "rewards/regex.h"
#include "rewards/replies.h"
#include "rewards/text_reward_kinds.h"

namespace ebb::rewards {
namespace {

using Kind = RuleOptions::Kind;
using Texts = std::vector<std::string>;

std::string label_text(const Json& label) {
  if (label.is_string()) return trimmed(label.get<std::string>());
  require_input(!label.is_null(), "the rule needs a label, and there is none");
  if (label.is_structured()) {
    throw InputError("a label is a text, a number or a list of those, not ",
                     excerpt(json_line(label)));
  }
  return label.dump();
}

/// A column of floats holds 72 as 72.0.
std::string without_point_zero(const std::string& text) {
  static const Regex whole(R"(^(-?[0-9]++)\.0$)");
  return whole.replace_all(text, "$1");
}

/// Reads text such as ["1/2", "0.5"] or ['7' '8'], which is how JSON, Python and NumPy write a list
/// of strings into a cell. [1, 2] is an interval, so the entries must be quoted.
std::optional<Json> list_in_text(const std::string& text) {
  static const Regex quoted_list(R"(^\[(?:\s*+(['"])(?:\\.|(?!\1)[^\\])*+\1\s*+,?)++\]$)");
  static const Regex entry(R"((['"])((?:\\.|(?!\1)[^\\])*+)\1\s*+,?)");
  if (text.size() > detail::kMaxLatexBytes || !quoted_list.found_in(text)) return std::nullopt;
  std::string json = entry.replace_all(text, R"("$2",)");
  json.erase(json.size() - 2, 1);  // The comma after the last entry.
  return parse_reply(json);
}

/// Reads text such as [7, 8] or [7. 8.5] as the list of numbers that a table's cell holds.
Texts numbers_in_text(const std::string& text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return {};
  std::istringstream words(text.substr(1, text.size() - 2));
  Texts numbers;
  for (std::string word; words >> word;) {
    if (word.ends_with(',')) word.pop_back();
    if (word.find(',') != std::string::npos || !detail::Decimal::parse(word)) return {};
    numbers.push_back(word);
  }
  return numbers;
}

/// Whether a label is a worked solution: a sentence of six words, or sixteen words in a row.
bool is_prose(const std::string& text) {
  static const Regex in_text(R"(\\text\{[^{}]*+\})");
  static const Regex words(
      R"((?<!\S)(?:\p{L}{2,}+,?\s++(?:\S++\s++){0,3}?){5}\S*\.(?!\S)|(?<!\S)(?:\p{L}++,?\s++){16})");
  return words.found_in(in_text.replace_all(text.substr(0, detail::kMaxLatexBytes), ""));
}

/// The final answer in a label for `boxed` or `math`, which may be a whole solution.
std::string final_answer_in(const std::string& text) {
  if (text.find("\\boxed") != std::string::npos) {
    const std::optional<std::string> box = last_box(text);
    require_input(box.has_value(), "the last \\boxed of the label ", excerpt(text),
                  " lacks a brace");
    return *box;
  }
  const size_t mark = text.rfind("####");
  const std::string answer = mark != std::string::npos
                                 ? text.substr(mark + 4)
                                 : detail::last_answer_line(text).value_or(text);
  require_input(!is_prose(answer), "the label ", excerpt(text),
                " is prose without a \\boxed answer; data.label_key names the column of answers");
  return answer;
}

std::string right_answer(Kind rule, const std::string& text) {
  if (rule == Kind::kExact) return text;
  static const Regex rounded_integer(R"(^-?\d\.\d{14,}+e\+\d+$)");
  require_input(!rounded_integer.found_in(text), "the label ", excerpt(text),
                " has lost digits in a column of floats; store such numbers as text");
  if (rule == Kind::kGsm8k) {
    const std::optional<std::string> number = gsm8k_label(text);
    require_input(number || detail::Decimal::parse(text), "the label ", excerpt(text),
                  " is neither a number nor a solution that ends in '#### number'");
    return number.value_or(text);
  }
  const std::string answer = final_answer_in(text);
  const std::string normalised = normalised_latex(answer);
  return rule == Kind::kBoxed || normalised.empty() ? normalised : trimmed(answer);
}

void add_answers(Kind rule, const Json& label, Texts& answers) {
  const std::string text = label_text(label);
  const std::string shortened = without_point_zero(text);
  answers.push_back(right_answer(rule, shortened));
  require_input(!answers.back().empty(), "the label ", excerpt(text), " holds no answer");
  if (rule != Kind::kExact) return;
  // `exact` compares text, so it also accepts the spelling that the value has in a CSV file.
  if (shortened != text) answers.push_back(text);
  if (label.is_boolean()) answers.emplace_back(label.get<bool>() ? "True" : "False");
}

}  // namespace

Texts right_answers(Kind rule, const Json& label) {
  // For `exact`, the text of a list may be the very response that is wanted.
  Texts answers;
  if (rule != Kind::kExact && label.is_string()) {
    const std::string text = label_text(label);
    if (const auto list = list_in_text(text)) return right_answers(rule, *list);
    const Texts numbers = numbers_in_text(text);
    if (rule == Kind::kGsm8k && !numbers.empty()) return right_answers(rule, numbers);
    // Several numbers may be an interval or a vector.
    if (numbers.size() == 1) add_answers(rule, numbers.front(), answers);
  }
  if (!label.is_array()) {
    add_answers(rule, label, answers);
    return answers;
  }
  require_input(!label.empty(), "the label is an empty list");
  for (const Json& entry : label) add_answers(rule, entry, answers);
  return answers;
}

}  // namespace ebb::rewards
