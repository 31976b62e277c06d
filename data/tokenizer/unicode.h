#pragma once

#include <string>
#include <string_view>

/// What the tokenizer's stages need to know about characters. Text is valid UTF-8 unless noted.
namespace ebb::tokenization {

/// Removes the first character from `text`, which is not empty, and returns it.
char32_t pop_first(std::string_view& text);

/// Removes the last character from `text`, which is not empty, and returns it.
char32_t pop_last(std::string_view& text);

/// Removes the first extended grapheme cluster from `text`, which is not empty, and returns it.
std::string_view pop_grapheme(std::string_view& text);

size_t count_characters(std::string_view text);

bool is_whitespace(char32_t character);
bool is_word_character(char32_t character);
bool is_nonspacing_mark(char32_t character);
/// Control, format and private-use characters.
bool is_control(char32_t character);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

enum class NormalForm { kNfc, kNfd, kNfkc, kNfkd };

std::string to_normal_form(std::string_view text, NormalForm form);

/// Character by character, so a final sigma gets no special form.
std::string to_lowercase(std::string_view text);

inline constexpr std::string_view kReplacementCharacter = "\uFFFD";

/// Any bytes as valid UTF-8: each broken sequence becomes one replacement character.
std::string repair_utf8(std::string_view bytes);

}  // namespace ebb::tokenization
