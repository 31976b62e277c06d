#include "data/tokenizer/word_piece.h"

#include <algorithm>
#include <utility>

#include "data/tokenizer/unicode.h"

namespace ebb::tokenization {

WordPiece::WordPiece(std::shared_ptr<const Vocabulary> vocabulary, WordPieceOptions options)
    : vocabulary_(std::move(vocabulary)), options_(std::move(options)) {
  for (TokenId id = 0; id < vocabulary_->size(); ++id) {
    if (const std::string* token = vocabulary_->token(id)) {
      longest_token_bytes_ = std::max(longest_token_bytes_, token->size());
    }
  }
}

void WordPiece::operator()(std::string_view word, Tokens& ids) const {
  const size_t size_before = ids.size();
  if (count_characters(word) <= options_.max_word_characters) {
    std::string_view prefix;
    while (const std::optional<TokenId> id = pop_token(prefix, word)) {
      ids.push_back(*id);
      prefix = options_.continuation_prefix;
    }
  }
  if (!word.empty()) {
    ids.resize(size_before);
    ids.push_back(options_.unknown_id);
  }
}

std::optional<TokenId> WordPiece::pop_token(std::string_view prefix, std::string_view& rest) const {
  std::string candidate = std::string(prefix).append(rest.substr(0, longest_token_bytes_));
  // A cut inside a character matches nothing, since tokens are valid UTF-8.
  for (; candidate.size() > prefix.size(); candidate.pop_back()) {
    if (const std::optional<TokenId> id = vocabulary_->find(candidate)) {
      rest.remove_prefix(candidate.size() - prefix.size());
      return id;
    }
  }
  return std::nullopt;
}

}  // namespace ebb::tokenization
