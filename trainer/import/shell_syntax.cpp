#include "trainer/import/shell_syntax.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <initializer_list>
#include <utility>

#include "core/error.h"

namespace ebb::detail {
namespace {

using Kind = ShellNode::Kind;

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

size_t end_of_line(std::string_view text, size_t at) {
  return std::min(text.find('\n', at), text.size());
}

/// The end of a part whose contents start at `at`, and which `closer` ends.
size_t end_at(char closer, std::string_view text, size_t at, int depth, bool escapes = true) {
  const std::string_view openers = closer == ')'   ? "\\'\"`$("
                                   : closer == '}' ? "\\'\"`$"
                                   : closer == '"' ? "\\`$"
                                   : escapes       ? "\\"
                                                   : "";
  while (at < text.size() && text[at] != closer) {
    if (closer == ')' && text[at] == '#' && is_one_of(text[at - 1], " \t\n(")) {
      at = end_of_line(text, at);
    } else if (closer == '"' && text.substr(at).starts_with("$'")) {
      ++at;
    } else {
      at = is_one_of(text[at], openers) ? end_of_shell_part(text, at, depth + 1) : at + 1;
    }
  }
  require_input(at < text.size(), "the closing ", closer, " is missing");
  return at + 1;
}

struct Token {
  std::string text;  // Empty at the end of the script.
  bool is_word = false;
  int line = 0;
};

class Lexer {
 public:
  Lexer(std::string_view text, int line) : text_(text), line_(line) {}

  Token next() {
    skip_blanks();
    while (skip_redirection()) skip_blanks();
    const int line = line_;
    if (at_ == text_.size()) return {.line = line};
    if (!rest().starts_with("((")) {
      for (const std::string_view mark : kOperators) {
        if (!rest().starts_with(mark)) continue;
        advance_to(at_ + mark.size());
        if (mark == "\n") skip_here_documents();
        return {.text = std::string(mark), .line = line};
      }
    }
    return {.text = word(), .is_word = true, .line = line};
  }

 private:
  static constexpr std::array<std::string_view, 10> kOperators = {"&&", "||", ";;", "|&", "|",
                                                                  "&",  ";",  "(",  ")",  "\n"};

  std::string_view rest() const { return text_.substr(at_); }

  void advance_to(size_t end) {
    line_ += static_cast<int>(std::ranges::count(text_.substr(at_, end - at_), '\n'));
    at_ = end;
  }

  void skip_blanks() {
    while (at_ < text_.size()) {
      if (rest().starts_with("\\\n")) {
        advance_to(at_ + 2);
      } else if (text_[at_] == '#') {
        at_ = end_of_line(text_, at_);
      } else if (is_one_of(text_[at_], " \t")) {
        ++at_;
      } else {
        return;
      }
    }
  }

  bool skip_redirection() {
    const size_t begin =
        rest().starts_with("&>") ? at_ + 1 : text_.find_first_not_of("0123456789", at_);
    if (begin >= text_.size() || !is_one_of(text_[begin], "<>")) return false;
    at_ = std::min(text_.find_first_not_of("<>&|", begin), text_.size());
    const bool opens_document = text_.substr(begin, at_ - begin) == "<<";
    if (opens_document && rest().starts_with('-')) ++at_;
    skip_blanks();
    std::string target = word();
    std::erase_if(target, [](char letter) { return is_one_of(letter, "'\"\\"); });
    if (opens_document) document_ends_.push_back(target);
    return true;
  }

  void skip_here_documents() {
    for (const std::string& last : std::exchange(document_ends_, {})) {
      for (std::string_view line = "\n"; line != last && at_ < text_.size();) {
        const size_t end = end_of_line(text_, at_);
        line = text_.substr(at_, end - at_);
        line.remove_prefix(std::min(line.find_first_not_of('\t'), line.size()));
        advance_to(std::min(end + 1, text_.size()));
      }
    }
  }

  /// Parentheses belong to a word at its start, as in `((...))`, and in an array's assignment.
  std::string word() {
    size_t end = at_;
    with_context(concat("line ", line_), [&] {
      while (end < text_.size() && !is_one_of(text_[end], " \t\n;&|<>)") &&
             (text_[end] != '(' || end == at_ || text_[end - 1] == '=')) {
        end = end_of_shell_part(text_, end);
      }
    });
    std::string text(text_.substr(at_, end - at_));
    advance_to(end);
    return text;
  }

  std::string_view text_;
  size_t at_ = 0;
  int line_;
  std::vector<std::string> document_ends_;
};

class Parser {
 public:
  Parser(std::string_view text, int line) : lexer_(text, line), token_(lexer_.next()) {}

  ShellNode script() {
    ShellNode all = sequence();
    if (!at("")) refuse("a command");
    return all;
  }

 private:
  bool at(std::string_view text) const { return token_.text == text; }

  bool at_any(std::initializer_list<std::string_view> texts) const {
    return std::ranges::count(texts, token_.text) > 0;
  }

  std::string take() { return std::exchange(token_, lexer_.next()).text; }

  bool accept(std::string_view text) {
    if (!at(text)) return false;
    take();
    return true;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    throw InputError("line ", token_.line, ": expected ", expected, ", got ",
                     at("") ? "the end of the script" : "'" + token_.text.substr(0, 80) + "'");
  }

  void expect(std::string_view text) {
    if (!accept(text)) refuse(concat("'", text, "'"));
  }

  std::string word() {
    if (!token_.is_word) refuse("a word");
    return take();
  }

  void skip_newlines() {
    while (accept("\n")) continue;
  }

  ShellNode start(Kind kind) const { return {.kind = kind, .line = token_.line}; }

  ShellNode around(Kind kind, ShellNode inner) const {
    ShellNode outer{.kind = kind, .line = inner.line};
    outer.children.push_back(std::move(inner));
    return outer;
  }

  ShellNode sequence() {
    ShellNode all = start(Kind::kSequence);
    for (;;) {
      while (at_any({"\n", ";", "&"})) take();
      if (at_any({"", ")", "}", ";;", "then", "elif", "else", "fi", "do", "done", "esac"})) break;
      all.children.push_back(chain());
    }
    return all;
  }

  ShellNode sequence_until(std::string_view end) {
    ShellNode all = sequence();
    expect(end);
    return all;
  }

  ShellNode chain() {
    ShellNode all = around(Kind::kChain, pipeline());
    while (at_any({"&&", "||"})) {
      all.words.push_back(take());
      skip_newlines();
      all.children.push_back(pipeline());
    }
    return all;
  }

  ShellNode pipeline() {
    const bool negated = accept("!");
    ShellNode all = around(Kind::kSequence, nested_command());
    while (accept("|") || accept("|&")) {
      skip_newlines();
      all.children.push_back(nested_command());
    }
    return negated ? around(Kind::kNot, std::move(all)) : all;
  }

  ShellNode nested_command() {
    require_input(++depth_ <= kMaxShellDepth, "line ", token_.line, ": commands nest more than ",
                  kMaxShellDepth, " deep");
    ShellNode node = command();
    --depth_;
    return node;
  }

  ShellNode command() {
    if (accept("{")) return sequence_until("}");
    if (accept("(")) return around(Kind::kSubshell, sequence_until(")"));
    if (at("if")) return conditional();
    if (at("case")) return choice();
    if (at("for")) return for_loop();
    if (at_any({"while", "until"})) return while_loop();
    const bool declares_function = accept("function");
    ShellNode node = start(Kind::kCommand);
    if (at_any({"&&", "||", "|", "|&"})) refuse("a command");
    if (declares_function) return function(word());
    if (at("[[")) {
      while (!at("]]") && !at("")) {
        if (!accept("\n")) node.words.push_back(take());
      }
    }
    while (token_.is_word) node.words.push_back(take());
    if (!at("(")) return node;
    if (node.words.size() != 1) refuse("a word");
    return function(node.words[0]);
  }

  ShellNode function(const std::string& name) {
    if (accept("(")) expect(")");
    skip_newlines();
    ShellNode node = around(Kind::kFunction, nested_command());
    node.words = {name};
    return node;
  }

  ShellNode conditional() {
    ShellNode node = start(Kind::kIf);
    for (take(); node.children.empty() || accept("elif");) {
      node.children.push_back(sequence_until("then"));
      node.children.push_back(sequence());
    }
    if (accept("else")) node.children.push_back(sequence());
    expect("fi");
    return node;
  }

  ShellNode choice() {
    ShellNode node = start(Kind::kCase);
    take();
    node.words = {word()};
    skip_newlines();
    expect("in");
    for (skip_newlines(); !accept("esac"); skip_newlines()) {
      accept("(");
      std::vector<std::string> patterns = {word()};
      while (accept("|")) patterns.push_back(word());
      expect(")");
      node.children.push_back(sequence());
      node.children.back().words = patterns;
      if (!at("esac")) expect(";;");
    }
    return node;
  }

  ShellNode for_loop() {
    ShellNode node = start(Kind::kFor);
    take();
    node.words = {word()};
    if (!accept("in")) node.words.emplace_back("\"$@\"");
    while (token_.is_word && !at("do")) node.words.push_back(take());
    accept(";");
    skip_newlines();
    expect("do");
    node.children.push_back(sequence_until("done"));
    return node;
  }

  ShellNode while_loop() {
    const bool negated = take() == "until";
    ShellNode condition = sequence_until("do");
    if (negated) condition = around(Kind::kNot, std::move(condition));
    ShellNode node = around(Kind::kWhile, std::move(condition));
    node.children.push_back(sequence_until("done"));
    return node;
  }

  Lexer lexer_;
  Token token_;
  int depth_ = 0;
};

}  // namespace

ShellNode parse_shell(std::string_view text, int first_line) {
  return Parser(text, first_line).script();
}

std::vector<std::string> parse_shell_words(std::string_view text) {
  std::vector<std::string> words;
  Lexer lexer(text, 1);
  for (Token token; !(token = lexer.next()).text.empty();) {
    if (token.is_word) words.push_back(token.text);
  }
  return words;
}

size_t end_of_shell_part(std::string_view text, size_t at, int depth) {
  require_input(depth <= kMaxShellDepth, "quotes and substitutions nest more than ", kMaxShellDepth,
                " deep");
  const std::string_view rest = text.substr(at);
  if (rest.starts_with('\\')) return std::min(at + 2, text.size());
  if (rest.starts_with("$(")) return end_at(')', text, at + 2, depth);
  if (rest.starts_with("${")) return end_at('}', text, at + 2, depth);
  if (rest.starts_with("$'")) return end_at('\'', text, at + 2, depth);
  if (rest.starts_with('(')) return end_at(')', text, at + 1, depth);
  if (is_one_of(text[at], "'\"`")) return end_at(text[at], text, at + 1, depth, text[at] != '\'');
  return at + 1;
}

size_t shell_name_length(std::string_view text) {
  if (!text.empty() && std::isdigit(static_cast<unsigned char>(text[0])) != 0) return 0;
  const auto end = std::ranges::find_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  return end - text.begin();
}

}  // namespace ebb::detail
