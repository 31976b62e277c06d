#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/tokenizer/setting.h"
#include "data/tokenizer/tokenizer.h"

namespace ebb::tokenization {

/// Far above any real vocabulary, yet low enough that a stray id cannot exhaust the memory.
inline constexpr TokenId kHighestId = (1 << 22) - 1;

/// Tokens and their ids, both ways. Ids may have gaps.
class Vocabulary {
 public:
  /// Reads an object that maps tokens to ids.
  static Vocabulary read(const Setting& ids);

  /// Each token's id is its line. Of equal lines, the last one counts.
  static Vocabulary from_lines(const std::vector<std::string_view>& lines);

  /// Reads a Unigram model's list of tokens with their scores. Each token's id is its place.
  static Vocabulary from_scored_list(const Setting& entries);

  std::optional<TokenId> find(std::string_view token) const;

  /// Null if no token has this id.
  const std::string* token(TokenId id) const;

  /// One more than the highest id.
  TokenId size() const { return static_cast<TokenId>(tokens_.size()); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void assign(std::string_view token, TokenId id);

  std::unordered_map<std::string, TokenId, Hash, std::equal_to<>> ids_;
  std::vector<std::optional<std::string>> tokens_;
};

/// Appends the tokens of one word to `ids`. tokenizer.json calls this the model.
using WordEncoder = std::function<void(std::string_view word, Tokens& ids)>;

}  // namespace ebb::tokenization
