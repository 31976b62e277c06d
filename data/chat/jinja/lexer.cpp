#include "data/chat/jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/text.h"
#include "data/chat/jinja/strings.h"

namespace ebb::jinja {
namespace {

constexpr size_t kNowhere = std::string::npos;
constexpr std::string_view kDigits = "0123456789_";

bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_'; }

class Lexer {
 public:
  Lexer(const std::string& source, const Origin& origin)
      : source_(replace(replace(source, "\r\n", "\n", -1), "\r", "\n", -1)), origin_(origin) {
    if (source_.ends_with('\n')) source_.pop_back();
  }

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      read_text(find_tag());
      if (at_ < source_.size()) read_tag();
    }
    emit(TokenKind::kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  std::string_view rest() const { return std::string_view(source_).substr(at_); }
  char character(size_t at) const { return at < source_.size() ? source_[at] : '\0'; }

  void skip(size_t count) {
    line_ += std::ranges::count(rest().substr(0, count), '\n');
    at_ = std::min(at_ + count, source_.size());
  }

  bool accept(std::string_view text) {
    if (!rest().starts_with(text)) return false;
    skip(text.size());
    return true;
  }

  void skip_spaces() { skip(rest().size() - strip(rest(), Side::kLeft).size()); }

  void emit(TokenKind kind, std::string_view text, Value value = {}) {
    tokens_.push_back({kind, line_, std::string(text), std::move(value)});
  }

  size_t find_tag() const {
    for (size_t at = at_; at < source_.size(); ++at) {
      const char next = character(at + 1);
      if (source_[at] == '{' && (next == '{' || next == '%' || next == '#')) return at;
    }
    return source_.size();
  }

  /// Reads up to the tag at `end`, less the whitespace that the tag removes.
  void read_text(size_t end) {
    std::string_view text = rest().substr(0, end - at_);
    const char sign = character(end + 2);
    if (sign == '-') {
      text = strip(text, Side::kRight);
    } else if (end < source_.size() && character(end + 1) != '{' && sign != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      const bool begins_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (begins_line && strip(text.substr(line_start), Side::kLeft).empty()) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) emit(TokenKind::kText, text);
    skip(end - at_);
  }

  /// Reads the end of a tag, if it comes next, with the whitespace that it removes.
  bool accept_closer(const std::string& closer) {
    const bool is_block = closer != "}}";
    if (accept("-" + closer)) {
      skip_spaces();
    } else if (accept(closer)) {
      if (is_block) accept("\n");
    } else {
      return is_block && accept("+" + closer);
    }
    return true;
  }

  void read_tag() {
    const int first_line = line_;
    const std::string opener(rest().substr(0, 2));
    skip(2);
    if (!accept("-")) accept("+");
    if (opener == "{#") {
      while (!accept_closer("#}")) {
        if (rest().empty()) origin_.refuse(first_line, "a comment is never closed");
        skip(1);
      }
      return;
    }
    if (opener == "{%" && holds_only(at_, "raw")) return read_raw();

    const std::string closer = opener == "{%" ? "%}" : "}}";
    emit(TokenKind::kSymbol, opener);
    // Inside a dict, "}}" closes two braces and not the tag.
    for (int braces = 0; skip_spaces(), braces > 0 || !accept_closer(closer);) {
      if (rest().empty()) origin_.refuse(first_line, "'", opener, "' is never closed");
      braces += (character(at_) == '{') - (character(at_) == '}');
      read_token();
    }
    tokens_.push_back({TokenKind::kSymbol, tokens_.back().line, closer});
  }

  /// Whether the tag whose inside starts at `start` holds nothing but `word`.
  bool holds_only(size_t start, std::string_view word) const {
    std::string_view inside =
        strip(std::string_view(source_).substr(start), Side::kLeft, "-+ \t\n");
    if (!inside.starts_with(word)) return false;
    return strip(inside.substr(word.size()), Side::kLeft, "-+ \t\n").starts_with("%}");
  }

  void read_raw() {
    const size_t closer = source_.find("%}", at_);
    skip(closer + 2 - at_);
    if (source_[closer - 1] == '-') skip_spaces();
    size_t end = source_.find("{%", at_);
    while (end != kNowhere && !holds_only(end + 2, "endraw")) end = source_.find("{%", end + 2);
    if (end == kNowhere) origin_.refuse(line_, "'raw' is never closed");
    read_text(end);
    while (!accept_closer("%}")) skip(1);
  }

  void read_token() {
    const char first = character(at_);
    if (first == '"' || first == '\'') return read_string(first);
    if (is_ascii_digit(first)) return read_number();
    if (is_name_character(first)) {
      const size_t size = std::ranges::find_if_not(rest(), is_name_character) - rest().begin();
      emit(TokenKind::kName, rest().substr(0, size));
      return skip(size);
    }
    for (const char* symbol :
         {"==", "!=", "<=", ">=", "//", "**", "+", "-", "*", "/", "%", "~", "<",
          ">",  "=",  "(",  ")",  "[",  "]",  "{", "}", ",", ".", ":", "|"}) {
      if (accept(symbol)) return emit(TokenKind::kSymbol, symbol);
    }
    origin_.refuse(line_, "unexpected character '", encode(decode(rest()).substr(0, 1)), "'");
  }

  void read_number() {
    const auto digits_end = [&](size_t from) {
      return std::min(source_.find_first_not_of(kDigits, from), source_.size());
    };
    const size_t whole_end = digits_end(at_);
    size_t end = whole_end;
    // In "rows.0.1" the numbers are indices.
    if (source_[at_ - 1] != '.') {
      if (character(end) == '.' && is_ascii_digit(character(end + 1))) end = digits_end(end + 1);
      if (character(end) == 'e' || character(end) == 'E') {
        const size_t digits = end + 1 + (character(end + 1) == '+' || character(end + 1) == '-');
        if (is_ascii_digit(character(digits))) end = digits_end(digits);
      }
    }
    std::string text = source_.substr(at_, end - at_);
    std::erase(text, '_');
    const auto parse = [&](auto number) -> Value {
      if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
        origin_.refuse(line_, "the number ", text, " is beyond 64 bits, which is not supported");
      }
      return number;
    };
    emit(TokenKind::kLiteral, text, end == whole_end ? parse(int64_t{}) : parse(double{}));
    skip(end - at_);
  }

  void read_string(char quote) {
    const int first_line = line_;
    std::string text;
    for (skip(1); !accept({&quote, 1});) {
      if (rest().empty()) origin_.refuse(first_line, "a string is never closed");
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += character(at_);
        skip(1);
      }
    }
    tokens_.push_back({TokenKind::kLiteral, first_line, text, text});
  }

  /// Reads what follows a backslash, by Python's rules.
  void read_escape(std::string& text) {
    const char letter = character(at_);
    if (const size_t at = std::string_view("ntrabfv\\'\"").find(letter); at != kNowhere) {
      text += "\n\t\r\a\b\f\v\\'\""[at];
      skip(1);
    } else if (letter >= '0' && letter <= '7') {
      read_code_point(text, 8, 1, 3);
    } else if (const size_t kind = std::string_view("xuU").find(letter); kind != kNowhere) {
      skip(1);
      read_code_point(text, 16, 2 << kind, 2 << kind);
    } else if (letter == 'N' || (letter & 0x80) != 0) {
      origin_.refuse(line_, "'\\N', and '\\' before a letter outside ASCII, are not supported");
    } else if (!accept("\n")) {
      text += '\\';
    }
  }

  void read_code_point(std::string& text, int base, int fewest_digits, int most_digits) {
    const std::string_view digits = rest().substr(0, most_digits);
    uint32_t number = 0;
    const auto count =
        std::from_chars(digits.data(), digits.data() + digits.size(), number, base).ptr -
        digits.data();
    if (count < fewest_digits || number > 0x10FFFF || (number >= 0xD800 && number <= 0xDFFF)) {
      origin_.refuse(line_, "an escape in a string does not name a character");
    }
    append_utf8(text, number);
    skip(count);
  }

  std::string source_;
  const Origin& origin_;
  size_t at_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(const std::string& source, const Origin& origin) {
  return Lexer(source, origin).run();
}

}  // namespace ebb::jinja
