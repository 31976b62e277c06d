#pragma once

#include <optional>

#include "core/json.h"
#include "data/chat/chat_template.h"
#include "data/chat/conventions.h"
#include "data/tokenizer/tokenizer.h"

namespace ebb {

struct EncodedText {
  std::string text;  ///< For messages, as the template rendered them.
  Tokens ids;
};

/// Turns what users write, text or a conversation, into a model's input.
class TextEncoder {
 public:
  /// The chat template is read from `folder` when it is first needed.
  TextEncoder(Tokenizer tokenizer, fs::path folder)
      : tokenizer_(std::move(tokenizer)), folder_(std::move(folder)) {}

  /// Renders conversations with `source` in place of the folder's chat template.
  void use_chat_template(const TemplateSource& source);

  /// A string gets the tokenizer's special tokens, except those that it spells itself. A list of
  /// messages gets the chat template, with the generation prompt and any `variables`, such as
  /// tools.
  EncodedText encode(const Json& prompt, const Json& variables = Json::object());

  /// The messages as the chat template writes them.
  std::string render(const Json& messages, bool add_generation_prompt, const Json& variables);

  const ChatTemplate& chat_template();
  const detail::ChatConventions& conventions();

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const fs::path& folder() const { return folder_; }

 private:
  Tokenizer tokenizer_;
  fs::path folder_;
  std::optional<ChatTemplate> chat_template_;
  std::optional<detail::ChatConventions> conventions_;
};

}  // namespace ebb
