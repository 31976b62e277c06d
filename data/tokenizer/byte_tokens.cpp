#include "data/tokenizer/byte_tokens.h"

#include <array>
#include <charconv>

#include "core/text.h"
#include "data/tokenizer/unicode.h"

namespace ebb::tokenization {
namespace {

/// Bytes that are visible in Latin-1 stand for themselves; the others count up from U+0100.
struct ByteAlphabet {
  constexpr ByteAlphabet() {
    char32_t next_stand_in = 0x100;
    for (char32_t byte = 0; byte < 0x100; ++byte) {
      const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      character_of[byte] = visible ? byte : next_stand_in++;
      byte_of[character_of[byte]] = std::optional(static_cast<char>(byte));
    }
  }

  std::array<char32_t, 0x100> character_of{};
  std::array<std::optional<char>, 0x200> byte_of{};
};

constexpr ByteAlphabet kAlphabet;

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string token;
  for (const char byte : bytes) {
    append_utf8(token, kAlphabet.character_of[static_cast<unsigned char>(byte)]);
  }
  return token;
}

std::optional<std::string> from_byte_alphabet(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const char32_t character = pop_first(token);
    if (character >= kAlphabet.byte_of.size() || !kAlphabet.byte_of[character]) return std::nullopt;
    bytes += *kAlphabet.byte_of[character];
  }
  return bytes;
}

std::string to_fallback_token(unsigned char byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  return {'<', '0', 'x', kDigits[byte / 16], kDigits[byte % 16], '>'};
}

std::optional<char> from_fallback_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace ebb::tokenization
