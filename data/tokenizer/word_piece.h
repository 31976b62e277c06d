#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "data/tokenizer/vocabulary.h"

namespace ebb::tokenization {

struct WordPieceOptions {
  TokenId unknown_id = 0;
  std::string continuation_prefix = "##";  ///< Marks the tokens that do not start a word.
  size_t max_word_characters = 100;
};

/// BERT's encoding: the longest token that fits, again and again. A word that is too long, or
/// that tokens cannot cover, is unknown as a whole.
class WordPiece {
 public:
  WordPiece(std::shared_ptr<const Vocabulary> vocabulary, WordPieceOptions options);

  void operator()(std::string_view word, Tokens& ids) const;

 private:
  /// Removes the longest token from the start of `rest`, and returns its id.
  std::optional<TokenId> pop_token(std::string_view prefix, std::string_view& rest) const;

  std::shared_ptr<const Vocabulary> vocabulary_;
  WordPieceOptions options_;
  size_t longest_token_bytes_ = 0;
};

}  // namespace ebb::tokenization
