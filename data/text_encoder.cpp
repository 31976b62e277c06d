#include "data/text_encoder.h"

#include "core/error.h"

namespace ebb {
void TextEncoder::use_chat_template(const TemplateSource& source) {
  chat_template_ = ChatTemplate::load(folder_, source);
  conventions_.reset();
}

EncodedText TextEncoder::encode(const Json& prompt, const Json& variables) {
  if (prompt.is_string()) {
    const auto& text = prompt.get_ref<const std::string&>();
    return {text, tokenizer_.encode(text, /*add_special_tokens=*/true)};
  }
  require_input(prompt.is_array(), "expected text or a list of messages, found ",
                prompt.type_name());
  std::string text = render(prompt, /*add_generation_prompt=*/true, variables);
  Tokens ids = tokenizer_.encode(text, /*add_special_tokens=*/false);  // The template writes them.
  return {std::move(text), std::move(ids)};
}

std::string TextEncoder::render(const Json& messages, bool add_generation_prompt,
                                const Json& variables) {
  return chat_template().render(messages, add_generation_prompt, variables);
}

const ChatTemplate& TextEncoder::chat_template() {
  if (!chat_template_) chat_template_ = ChatTemplate::load(folder_);
  return *chat_template_;
}

const detail::ChatConventions& TextEncoder::conventions() {
  if (!conventions_) conventions_ = detail::ChatConventions::probe(chat_template());
  return *conventions_;
}

}  // namespace ebb
