// A charsmap is base64 of three parts: the size of a trie in bytes, that trie as a double array of
// 32-bit units, and the replacements, each of which ends in a zero byte.
#include "data/tokenizer/precompiled.h"

#include <cstring>
#include <memory>
#include <optional>

#include "core/text.h"
#include "data/tokenizer/steps.h"

namespace ebb::detail {
namespace {

using namespace tokenization;

std::string decode_base64(const Setting& setting) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view text = setting.string();
  std::string bytes;
  uint32_t pending = 0;
  int bits = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t digit = kDigits.find(letter);
    if (digit == std::string_view::npos) setting.refuse("expected base64");
    pending = pending << 6 | static_cast<uint32_t>(digit);
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(pending >> bits);
  }
  return bytes;
}

class CharacterMap {
 public:
  explicit CharacterMap(const Setting& setting) {
    const std::string bytes = decode_base64(setting);
    uint32_t trie_bytes = 0;
    if (bytes.size() >= sizeof trie_bytes)
      std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
    if (trie_bytes == 0 || trie_bytes % sizeof(uint32_t) != 0 ||
        trie_bytes > bytes.size() - sizeof trie_bytes) {
      setting.refuse("the trie is cut short");
    }
    units_.resize(trie_bytes / sizeof(uint32_t));
    std::memcpy(units_.data(), bytes.data() + sizeof trie_bytes, trie_bytes);
    replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
    if (find_invalid_utf8(replacements_) != std::string::npos) {
      setting.refuse("the replacements are not UTF-8");
    }
  }

  /// As in `tokenizers`, a short grapheme is replaced as a whole if any prefix of it is a key.
  std::string normalize(std::string_view text) const {
    constexpr size_t kLongestWholeGrapheme = 5;
    std::string normalized;
    for (std::string_view rest = text; !rest.empty();) {
      std::string_view grapheme = pop_grapheme(rest);
      const auto whole = grapheme.size() <= kLongestWholeGrapheme ? find(grapheme) : std::nullopt;
      if (whole) normalized += *whole;
      while (!whole && !grapheme.empty()) {
        const std::string_view before = grapheme;
        pop_first(grapheme);
        const std::string_view character = before.substr(0, before.size() - grapheme.size());
        normalized += find(character).value_or(character);
        check_growth(text.size(), normalized.size());
      }
      check_growth(text.size(), normalized.size());
    }
    return normalized;
  }

 private:
  static uint32_t offset_of(uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); }
  static uint32_t label_of(uint32_t unit) { return unit & 0x800000FF; }
  static bool ends_key(uint32_t unit) { return (unit & 0x100) != 0; }

  /// The replacement for the shortest key that `text` starts with.
  std::optional<std::string_view> find(std::string_view text) const {
    uint32_t node = offset_of(units_[0]);
    for (const unsigned char byte : text) {
      node ^= byte;
      if (byte == 0 || node >= units_.size() || label_of(units_[node]) != byte) break;
      const uint32_t unit = units_[node];
      node ^= offset_of(unit);
      if (ends_key(unit)) return replacement_at(node);
    }
    return std::nullopt;
  }

  std::string_view replacement_at(uint32_t leaf) const {
    const size_t start = leaf < units_.size() ? units_[leaf] & 0x7FFFFFFF : std::string::npos;
    require_input(start < replacements_.size() && (replacements_[start] & 0xC0) != 0x80,
                  "the tokenizer's precompiled_charsmap points to no replacement");
    return replacements_.c_str() + start;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer read_precompiled_normalizer(const Setting& charsmap) {
  return [map = std::make_shared<const CharacterMap>(charsmap)](std::string_view text) {
    return map->normalize(text);
  };
}

}  // namespace ebb::detail
