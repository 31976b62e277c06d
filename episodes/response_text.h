#pragma once

#include "data/tokenizer/tokenizer.h"

namespace ebb::detail {

/// The length of the longest end of `text` that is the start of `word`, but not all of it.
size_t begun_bytes(std::string_view text, std::string_view word);

/// The text of one token, with its leading space. Returns nothing if the token is only a part of a
/// character.
std::optional<std::string> token_text(TokenId token, const Tokenizer& tokenizer);

/// Decodes a response as its tokens arrive, up to its first stop string. The text is always UTF-8.
class ResponseText {
 public:
  /// No stop string may be empty. With `keeps_stop`, the text includes the one that ends it.
  ResponseText(Tokenizer tokenizer, std::vector<std::string> stops, bool keeps_stop)
      : tokenizer_(std::move(tokenizer)), stops_(std::move(stops)), keeps_stop_(keeps_stop) {}

  /// A character that spans tokens is decoded when its last byte arrives.
  void add(TokenId token);

  /// Decodes the tokens of an incomplete last character, as U+FFFD.
  void finish();

  /// Whether the text has reached a stop string. No more tokens may be added then.
  bool stopped() const { return stopped_; }

  const std::string& text() const { return text_; }

  /// The text without an end that may yet become a stop string.
  std::string_view settled() const;

 private:
  std::string decode_pending() const;
  void append(std::string_view piece);

  Tokenizer tokenizer_;
  std::vector<std::string> stops_;
  bool keeps_stop_;
  /// The pending tokens, after `context_` tokens that are in the text already. Those are decoded
  /// again, because a decoder may treat a text's first token differently.
  Tokens window_;
  size_t context_ = 0;
  std::string text_;
  bool stopped_ = false;
};

}  // namespace ebb::detail
