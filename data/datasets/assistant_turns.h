#pragma once

#include <algorithm>

#include "data/text_encoder.h"

namespace ebb::datasets {

/// What the assistant writes of one message, as bytes of the rendered conversation.
struct Turn {
  int64_t message = 0;
  size_t begin = 0;  ///< After the header.
  /// Where the token that ends the turn begins. It is the text's size if the template leaves that
  /// token to the next message, as GLM-4.5's does, and there is none.
  size_t end_token = 0;
  TokenId end_id = 0;
  int64_t quoted_ends = 0;  ///< How often the message itself spells that token.
};

/// Finds the assistant's turns in `text`, which is what the chat template made of `messages`.
///
/// Templates rewrite earlier turns, so a conversation's start need not render as the start of the
/// whole. Instead, the few messages before each turn are rendered with marks for contents. That
/// shows what leads into the turn and what ends it, and both are then sought in `text`.
std::vector<Turn> find_assistant_turns(const std::string& text, const Json& messages,
                                       const Json& variables, TextEncoder& encoder);

/// The tokens with which the assistant ends a turn, by the chat template. There are none if there
/// is no template, or if it ends turns with plain text.
Tokens turn_end_tokens(const Json& variables, TextEncoder& encoder);

/// Whether the token is one of the tokenizer's special ones.
bool is_special(TokenId id, const Tokenizer& tokenizer);

/// How many elements at the start of both are the same.
template <typename Sequence>
size_t common_prefix(const Sequence& first, const Sequence& second) {
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

}  // namespace ebb::datasets
