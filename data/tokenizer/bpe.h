#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "data/tokenizer/setting.h"
#include "data/tokenizer/vocabulary.h"

namespace ebb::tokenization {

struct BpeOptions {
  /// Stands for a character that has no token. Without it, such a character is left out.
  std::optional<TokenId> unknown_id = std::nullopt;
  bool fuse_unknown = false;   ///< A run of unknown characters is one token.
  bool byte_fallback = false;  ///< A character that has no token is spelled in bytes.
  bool ignore_merges = false;  ///< A word that is a token is never taken apart.
};

/// Byte-pair encoding: a word starts as its characters, and neighbours merge, best rank first.
class Bpe {
 public:
  Bpe(std::shared_ptr<const Vocabulary> vocabulary, BpeOptions options);

  /// Reads "merges" of tokenizer.json, each entry either "a b" or ["a", "b"].
  void read_merges(const Setting& merges);

  /// Reads the lines of merges.txt.
  void read_merges(const std::vector<std::string_view>& lines, const std::string& file);

  void operator()(std::string_view word, Tokens& ids) const;

 private:
  struct Merge {
    int32_t rank = 0;
    TokenId result = 0;
  };

  void add_merge(std::string_view spaced_pair);
  void add_merge(std::string_view left, std::string_view right);
  const Merge* find_merge(TokenId left, TokenId right) const;

  Tokens split_into_characters(std::string_view word) const;
  bool append_fallback_bytes(std::string_view character, Tokens& ids) const;
  void merge_all(Tokens& ids) const;

  std::shared_ptr<const Vocabulary> vocabulary_;
  BpeOptions options_;
  std::unordered_map<uint64_t, Merge> merges_;
  int32_t next_rank_ = 0;
  uint64_t merges_id_;  ///< Tells this table of merges from all others in the cache of words.
};

}  // namespace ebb::tokenization
