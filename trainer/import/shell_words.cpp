#include "trainer/import/shell_words.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/error.h"
#include "core/text.h"
#include "trainer/import/open_text.h"
#include "trainer/import/shell_expressions.h"
#include "trainer/import/shell_syntax.h"

namespace ebb::detail {
namespace {

constexpr size_t kMaxWork = size_t{1} << 24;
constexpr size_t kWorkPerWord = 32;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Such a variable of the environment stays a variable, so that its value is never written.
bool is_secret(const std::string& name, const std::string& value) {
  return !value.empty() && !to_number(value) &&
         std::ranges::any_of(Words{"KEY", "TOKEN", "SECRET", "PASSWORD"},
                             [&](const std::string& end) { return name.ends_with(end); });
}

/// The text of `$'...'`.
std::string with_escapes(std::string_view text) {
  constexpr std::string_view kLetters = "ntr\\'\"";
  constexpr std::string_view kMeanings = "\n\t\r\\'\"";
  std::string result;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t found = text[at] == '\\' ? kLetters.find(text[at + 1]) : std::string::npos;
    result += found == std::string::npos ? text[at] : kMeanings[found];
    if (found != std::string::npos) ++at;
  }
  return result;
}

/// `${text#pattern}` and its kin.
std::string trimmed(const std::string& text, const std::string& pattern, bool front, bool longest) {
  for (size_t step = 0; step <= text.size(); ++step) {
    const size_t count = longest ? text.size() - step : step;
    const size_t cut = front ? count : text.size() - count;
    if (matches_pattern(front ? text.substr(0, cut) : text.substr(cut), pattern)) {
      return front ? text.substr(cut) : text.substr(0, cut);
    }
  }
  return text;
}

std::string replaced(std::string text, const std::string& old, const std::string& with, bool all) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size()) {
    text.replace(at, old.size(), with);
    if (!all) break;
  }
  return text;
}

/// The offset of the first `mark` in `text` that is not quoted, or the text's size.
size_t find_unquoted(std::string_view text, char mark) {
  size_t at = 0;
  while (at < text.size() && text[at] != mark) at = end_of_shell_part(text, at);
  return at;
}

/// The length of the name of the variable or the argument that `text` starts with.
size_t parameter_length(std::string_view text, bool braced) {
  if (text.empty()) return 0;
  if (is_digit(text[0]))
    return braced ? std::ranges::find_if_not(text, is_digit) - text.begin() : 1;
  return std::string_view("@*#?$!").find(text[0]) != std::string::npos ? 1
                                                                       : shell_name_length(text);
}

}  // namespace

/// Collects the words that an expansion gives.
class ShellWords::Fields {
 public:
  Fields(ShellWords& owner, bool splits) : owner_(owner), splits_(splits) {}

  void add(std::string_view text, bool quoted = true) {
    owner_.spend(text.size() + 1);
    if (quoted || !splits_) {
      current() += text;
      return;
    }
    for (const char letter : text) {
      if (letter == ' ' || letter == '\t' || letter == '\n') {
        open_ = false;
      } else {
        current() += letter;
      }
    }
  }

  void add_each(const Words& values, bool quoted) {
    for (const std::string& value : values) {
      if (&value != values.data()) add(" ", false);
      add(value, quoted);
    }
  }

  Words words;

 private:
  std::string& current() {
    if (!open_) {
      owner_.spend(kWorkPerWord);
      words.emplace_back();
    }
    open_ = true;
    return words.back();
  }

  ShellWords& owner_;
  bool splits_;
  bool open_ = false;
};

Words ShellWords::split(std::string_view word) {
  Fields fields(*this, true);
  expand(word, false, fields);
  return fields.words;
}

std::string ShellWords::text(std::string_view word) {
  Fields fields(*this, false);
  expand(word, false, fields);
  return join(fields.words, "");
}

bool ShellWords::assign(std::string_view word) {
  const std::string name(word.substr(0, shell_name_length(word)));
  const bool appends = word.substr(name.size()).starts_with("+=");
  if (name.empty() || !(appends || word.substr(name.size()).starts_with('='))) return false;
  const std::string_view value = word.substr(word.find('=') + 1);
  Words all = appends ? values_of(name, "@") : Words();
  if (value.starts_with('(') && value.ends_with(')')) {
    for (const std::string& element : parse_shell_words(value.substr(1, value.size() - 2))) {
      std::ranges::move(split(element), std::back_inserter(all));
    }
  } else {
    all.resize(std::max<size_t>(all.size(), 1));
    all[0] += text(value);
  }
  variables[name] = std::move(all);
  return true;
}

std::optional<double> ShellWords::arithmetic(std::string_view expression) {
  Fields fields(*this, false);
  expand(expression, true, fields);
  return evaluate_arithmetic(join(fields.words, ""), [this](const std::string& name) {
    return join(values_of(name, "0"));
  });
}

void ShellWords::spend(size_t amount) {
  work_ += amount;
  require_input(work_ <= kMaxWork, "the script's loops or values are too large to follow");
}

void ShellWords::expand(std::string_view word, bool quoted, Fields& fields) {
  require_input(++depth_ <= 2 * kMaxShellDepth, "substitutions nest too deep");
  spend(word.size());
  const bool is_home = !quoted && (word == "~" || word.starts_with("~/"));
  if (is_home) expand_braces("HOME", true, fields);
  for (size_t at = is_home ? 1 : 0; at < word.size();) at = expand_part(word, at, quoted, fields);
  --depth_;
}

size_t ShellWords::expand_part(std::string_view word, size_t at, bool quoted, Fields& fields) {
  const char first = word[at];
  if (first == '$') return expand_dollar(word, at, quoted, fields);
  if (std::string_view(quoted ? "\\\"`" : "\\\"`'").find(first) == std::string::npos) {
    fields.add(word.substr(at, 1), quoted);
    return at + 1;
  }
  const size_t end = end_of_shell_part(word, at);
  const std::string_view part = word.substr(at, end - at);
  const std::string_view inside = part.substr(1, part.size() - 2);
  if (first == '\\') {
    const bool stays = quoted && part.find_first_of("$`\"\\", 1) == std::string::npos;
    if (part != "\\\n") fields.add(stays ? part : part.substr(1));
  } else if (first == '`') {
    fields.add(substitute_(inside).value_or(unknown_gap(part)), quoted);
  } else if (first == '\'' || inside.empty()) {
    fields.add(inside);
  } else {
    expand(inside, true, fields);
  }
  return end;
}

size_t ShellWords::expand_dollar(std::string_view word, size_t at, bool quoted, Fields& fields) {
  const std::string_view rest = word.substr(at + 1);
  if (!rest.starts_with('(') && !rest.starts_with('{') && (quoted || !rest.starts_with('\''))) {
    const size_t length = parameter_length(rest, false);
    length == 0 ? fields.add("$") : expand_braces(rest.substr(0, length), quoted, fields);
    return at + 1 + length;
  }
  const size_t end = end_of_shell_part(word, at);
  const std::string_view part = word.substr(at, end - at);
  const std::string_view inside = part.substr(2, part.size() - 3);
  if (rest.starts_with('\'')) {
    fields.add(with_escapes(inside));
  } else if (rest.starts_with('{')) {
    expand_braces(inside, quoted, fields);
  } else if (rest.starts_with("((") && part.ends_with("))")) {
    const std::optional<double> value = arithmetic(inside);
    fields.add(value ? to_text(*value) : unknown_gap(part));
  } else {
    fields.add(substitute_(inside).value_or(unknown_gap(part)), quoted);
  }
  return end;
}

void ShellWords::expand_braces(std::string_view inside, bool quoted, Fields& fields) {
  const bool counts = inside.size() > 1 && inside[0] == '#';
  std::string_view rest = inside.substr(counts ? 1 : 0);
  const std::string name(rest.substr(0, parameter_length(rest, true)));
  rest.remove_prefix(name.size());
  std::string_view index = name == "@" || name == "*" ? std::string_view(name) : "0";
  if (const size_t close = rest.find(']'); rest.starts_with('[') && close != std::string::npos) {
    index = rest.substr(1, close - 1);
    rest.remove_prefix(close + 1);
  }
  const bool is_array = index == "@" || index == "*";
  Words values = values_of(name, index);
  if (counts) return fields.add(concat(is_array ? values.size() : join(values).size()));
  if (index == "*" && rest.empty()) values = {join(values, " ")};

  const size_t sign = rest.starts_with(':') ? 1 : 0;
  if (rest.find_first_of("-=+?") == sign) return expand_default(name, rest, values, quoted, fields);
  if (values.empty() && !is_array) values = {unset_variable_gap(name)};
  if (name == "@" && sign == 1) values.insert(values.begin(), "");  // A slice counts from `$0`.
  fields.add_each(
      edited(values, is_array, rest).value_or(Words{unknown_gap(concat("${", inside, "}"))}),
      quoted);
}

void ShellWords::expand_default(const std::string& name, std::string_view operation,
                                const Words& values, bool quoted, Fields& fields) {
  const bool has_colon = operation.starts_with(':');
  const char sign = operation[has_colon ? 1 : 0];
  const std::string_view word = operation.substr(has_colon ? 2 : 1);
  const bool missing =
      has_colon ? without_unset_variables(join(values, "")).empty() : values.empty();
  if (quoted) fields.add("");
  if (!missing && sign != '+') {
    fields.add_each(values, quoted);
  } else if (sign == '?') {
    fields.add(unset_variable_gap(name));
  } else if (sign == '=') {
    variables[name] = {text(word)};
    fields.add_each(variables[name], quoted);
  } else if (missing == (sign == '-')) {
    expand(word, quoted, fields);
  }
}

std::optional<Words> ShellWords::edited(const Words& values, bool is_array,
                                        std::string_view operation) {
  if (operation.empty()) return values;
  const char sign = operation[0];
  const bool doubled = operation.size() > 1 && operation[1] == sign;
  const std::string_view operand = operation.substr(doubled ? 2 : 1);
  if (is_array) {
    const std::optional<double> first = sign == ':' ? to_number(operand) : std::nullopt;
    if (!first || *first < 0) return std::nullopt;
    const double skipped = std::min(*first, static_cast<double>(values.size()));
    return Words(values.begin() + static_cast<int64_t>(skipped), values.end());
  }
  const std::string& value = values[0];
  if (!gaps_of(value).empty()) return std::nullopt;
  spend(value.size() * (value.size() + operand.size()) / 8);
  if (sign == '#' || sign == '%') return Words{trimmed(value, text(operand), sign == '#', doubled)};
  if (operation == ",,") return Words{lower_case(value)};
  if (sign != '/') return std::nullopt;
  const size_t slash = find_unquoted(operand, '/');
  const std::string old = text(operand.substr(0, slash));
  if (old.empty() || old.find_first_of("*?[#%") != std::string::npos) return std::nullopt;
  const std::string with = text(operand.substr(std::min(slash + 1, operand.size())));
  spend(value.size() * with.size());
  return Words{replaced(value, old, with, doubled)};
}

Words ShellWords::values_of(const std::string& name, std::string_view index) {
  const bool is_argument = name != "0" && name.find_first_of("@*#123456789") == 0;
  read_arguments = read_arguments || is_argument;
  if (name == "#") return {concat(variables["@"].size())};
  if (name == "?") return {"0"};
  if (name == "$" || name == "!") return {unknown_gap("$" + name)};
  Words all;
  if (const auto own = variables.find(is_argument ? "@" : name); own != variables.end()) {
    all = own->second;
  } else if (const char* value = std::getenv(name.c_str())) {
    all = {is_secret(name, value) ? unknown_gap("${" + name + "}") : value};
  }
  for (const std::string& value : all) spend(value.size() + 1);
  if (index == "@" || index == "*") return all;
  const std::optional<double> at = is_argument    ? to_number(name).value_or(0) - 1
                                   : index == "0" ? 0
                                                  : arithmetic(index);
  if (!at || *at < 0) return {unknown_gap(concat("${", name, "[", index, "]}"))};
  if (*at >= static_cast<double>(all.size())) return {};
  return {all[static_cast<size_t>(*at)]};
}

}  // namespace ebb::detail
