#pragma once

#include <optional>
#include <string>
#include <string_view>

/// The two ways in which vocabularies, which are text, spell raw bytes.
namespace ebb::tokenization {

/// Spells each byte as one visible character, as GPT-2 does: a space is "Ġ".
std::string to_byte_alphabet(std::string_view bytes);

/// The inverse. Nothing if `token` has a character from outside that alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view token);

/// Spells a byte as SentencePiece does: "<0x0A>".
std::string to_fallback_token(unsigned char byte);

/// The inverse. Nothing if `token` is of another form.
std::optional<char> from_fallback_token(std::string_view token);

}  // namespace ebb::tokenization
