#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/setting.h"
#include "data/tokenizer/tokenizer.h"

namespace ebb::tokenization {

/// A token that is cut out of the text whole, before the rest is split into words.
struct AddedToken {
  /// Reads the bare content, or an object with the content and flags.
  static AddedToken read(const Setting& setting, bool force_special);

  std::string content;
  bool special = false;      ///< Decoding may skip it.
  bool normalized = false;   ///< It is sought in the normalized text, not in the raw one.
  bool single_word = false;  ///< It does not match inside a word.
  bool lstrip = false;       ///< It swallows the whitespace before it.
  bool rstrip = false;       ///< It swallows the whitespace after it.
};

/// Finds added tokens in a text: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  /// An added token's id, or else text between such tokens, which is never empty.
  struct Segment {
    std::optional<TokenId> id;
    std::string_view text;
  };

  void add(const AddedToken& token, TokenId id);

  std::vector<Segment> split(std::string_view text) const;

 private:
  struct Entry {
    AddedToken token;
    TokenId id = 0;
  };
  struct TrieNode {
    std::map<char, size_t> children;
    std::optional<Entry> entry;
  };

  const Entry* longest_at_start(std::string_view text) const;

  std::vector<TrieNode> trie_{1};
};

}  // namespace ebb::tokenization
