#pragma once

#include "episodes/chat_request.h"
#include "episodes/tool_call_format.h"

namespace ebb::detail {

/// What the chat endpoint knows of a model: all but its weights. It is safe across threads.
class ChatModel {
 public:
  /// Throws an InputError if the model has no chat template. The engine has room for sequences of
  /// `max_sequence_tokens`, and for ids below `vocab_size`.
  ChatModel(std::string name, TextEncoder encoder, int64_t max_sequence_tokens, int64_t vocab_size);

  const std::string& name() const { return name_; }
  const Tokenizer& tokenizer() const { return encoder_.tokenizer(); }
  int64_t max_sequence_tokens() const { return max_sequence_tokens_; }
  int64_t vocab_size() const { return vocab_size_; }
  std::optional<ToolCallFormat> tool_call_format() const { return tool_call_format_; }

  const ChatConventions& conventions() const { return encoder_.conventions(); }

  /// Whether a token is left out of a message's text. Some tokenizers count as special the tags
  /// that the parser, the client or one of `stops` needs, and those stay.
  bool is_hidden(TokenId token, const std::vector<std::string>& stops = {}) const;

  /// Renders a prompt as the data loader does. Throws an InputError like `encode`.
  std::string render_prompt(Json messages, Json variables, bool continues) const;

  /// Throws an ApiError if the chat template refuses the conversation, or leaves out a part of it
  /// that the assistant did not write.
  EncodedText encode(Conversation conversation) const;

 private:
  std::string render(Conversation conversation) const;

  std::string name_;
  mutable TextEncoder encoder_;  ///< The constructor fills its caches, and then it is only read.
  int64_t max_sequence_tokens_;
  int64_t vocab_size_;
  std::optional<ToolCallFormat> tool_call_format_;
  std::map<TokenId, std::string> special_tokens_;
  std::vector<std::string_view> parsed_tags_;
};

}  // namespace ebb::detail
