#pragma once

#include <memory>

#include "data/tokenizer/vocabulary.h"

namespace ebb::detail {

/// SentencePiece's Unigram model: of all ways to cut a word into tokens, it takes the one whose
/// scores have the highest sum.
class Unigram {
 public:
  /// `model` is that of tokenizer.json, and `vocabulary` was read from its "vocab".
  Unigram(std::shared_ptr<const tokenization::Vocabulary> vocabulary,
          const tokenization::Setting& model);

  void operator()(std::string_view word, Tokens& ids) const;

 private:
  /// The best way to cut the text up to some byte, by its last token.
  struct Path {
    double score = 0;
    size_t start = std::string_view::npos;  ///< Where that token starts.
    TokenId id = 0;
  };

  std::vector<Path> best_paths(std::string_view word) const;
  void append_unknown(std::string_view text, Tokens& ids) const;

  std::shared_ptr<const tokenization::Vocabulary> vocabulary_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
  TokenId unknown_id_ = 0;
  bool byte_fallback_;
  size_t longest_token_bytes_ = 0;
};

}  // namespace ebb::detail
