#include "data/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/text.h"

namespace ebb::tokenization {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

utf8proc_category_t category_of(char32_t character) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(character));
}

int combining_class(utf8proc_int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

CodePoints decompose(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  CodePoints code_points;
  std::array<utf8proc_int32_t, 32> parts{};  // Unicode's longest decomposition has 18.
  while (!text.empty()) {
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(pop_first(text)),
                                               parts.data(), parts.size(), options, nullptr);
    code_points.insert(code_points.end(), parts.begin(), parts.begin() + count);
  }
  return code_points;
}

/// utf8proc orders marks too, but in time quadratic in the length of a run.
void order_marks(CodePoints& code_points) {
  const auto is_mark = [](utf8proc_int32_t code_point) { return combining_class(code_point) != 0; };
  for (auto end = code_points.begin(); end != code_points.end();) {
    const auto begin = std::find_if(end, code_points.end(), is_mark);
    end = std::find_if_not(begin, code_points.end(), is_mark);
    std::stable_sort(begin, end, [](utf8proc_int32_t left, utf8proc_int32_t right) {
      return combining_class(left) < combining_class(right);
    });
  }
}

/// How many of the first bytes, which are not a whole character, could have begun one.
size_t broken_sequence_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xE0 || lead > 0xF4 || bytes.size() < 2) return 1;
  // These limits rule out overlong forms, surrogates and numbers past the end of Unicode.
  const int lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  const auto second = static_cast<unsigned char>(bytes[1]);
  if (second < lowest || second > highest) return 1;
  return bytes.size() > 2 && is_continuation(bytes[2]) ? 3 : 2;
}

}  // namespace

char32_t pop_first(std::string_view& text) {
  utf8proc_int32_t code_point = 0;
  text.remove_prefix(utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                      static_cast<utf8proc_ssize_t>(text.size()), &code_point));
  return code_point;
}

char32_t pop_last(std::string_view& text) {
  size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return pop_first(last);
}

std::string_view pop_grapheme(std::string_view& text) {
  const std::string_view whole = text;
  utf8proc_int32_t state = 0;
  auto last = static_cast<utf8proc_int32_t>(pop_first(text));
  for (std::string_view ahead = text; !ahead.empty(); text = ahead) {
    const auto next = static_cast<utf8proc_int32_t>(pop_first(ahead));
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    last = next;
  }
  return whole.substr(0, whole.size() - text.size());
}

size_t count_characters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

bool is_whitespace(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  const bool is_joiner = character == 0x200C || character == 0x200D;
  // The range holds all letters, all marks, decimal digits and letter-like numbers.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || is_joiner;
}

bool is_nonspacing_mark(char32_t character) {
  return category_of(character) == UTF8PROC_CATEGORY_MN;
}

bool is_control(char32_t character) {
  const utf8proc_category_t category = category_of(character);
  return category >= UTF8PROC_CATEGORY_CC && category <= UTF8PROC_CATEGORY_CO;
}

std::string_view trim_start(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_whitespace(pop_first(rest));) text = rest;
  return text;
}

std::string_view trim_end(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_whitespace(pop_last(rest));) text = rest;
  return text;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  const auto is_ascii = [](char byte) { return (byte & 0x80) == 0; };
  if (std::ranges::all_of(text, is_ascii)) return std::string(text);

  CodePoints code_points = decompose(text, form == NormalForm::kNfkc || form == NormalForm::kNfkd);
  order_marks(code_points);
  if (form == NormalForm::kNfc || form == NormalForm::kNfkc) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    code_points.resize(
        utf8proc_normalize_utf32(code_points.data(), std::ssize(code_points), options));
  }
  std::string normal;
  for (const utf8proc_int32_t code_point : code_points) append_utf8(normal, code_point);
  return normal;
}

std::string to_lowercase(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const char32_t character = pop_first(text);
    append_utf8(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(character)));
    // The only capital whose lower case is two characters: the dotted I keeps its dot.
    if (character == U'İ') lower += "\u0307";
  }
  return lower;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  for (size_t bad = find_invalid_utf8(bytes); bad != std::string_view::npos;
       bad = find_invalid_utf8(bytes)) {
    text.append(bytes.substr(0, bad)).append(kReplacementCharacter);
    bytes.remove_prefix(bad + broken_sequence_length(bytes.substr(bad)));
  }
  return text.append(bytes);
}

}  // namespace ebb::tokenization
