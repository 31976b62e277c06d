#pragma once

#include "data/tokenizer/tokenizer.h"

namespace ebb::detail {

/// Notices when a growing response comes to hold one of some texts, however they are tokenized.
class StopStrings {
 public:
  /// No text may be empty. Special tokens count as their spelling.
  StopStrings(std::vector<std::string> texts, Tokenizer tokenizer);

  /// Whether the last token of `response` completes one of the texts. Call it after each token.
  bool operator()(std::span<const TokenId> response);

 private:
  /// Whether the token may hold the last byte of a text. Most cannot, and need no decoding.
  bool may_complete(TokenId token);

  std::vector<std::string> texts_;
  Tokenizer tokenizer_;
  size_t longest_ = 0;
  std::vector<std::optional<bool>> may_complete_;  ///< By token, filled in on first use.
};

}  // namespace ebb::detail
