#include "data/text_encoder.h"

#include <algorithm>
#include <ranges>

#include "core/error.h"
#include "data/datasets/json_values.h"

namespace ebb {
namespace {

/// Counts how often `id` repeats at the start of `ids`.
template <typename Ids>
int64_t run_of(TokenId id, const Ids& ids) {
  return std::ranges::find_if(ids, [&](TokenId other) { return other != id; }) - ids.begin();
}

/// A text that went through a chat template beforehand spells the BOS that the tokenizer adds.
Tokens encode_text(const std::string& text, const Tokenizer& tokenizer) {
  Tokens ids = tokenizer.encode(text, /*add_special_tokens=*/true);
  if (ids.size() < 2 || (ids[0] != ids[1] && ids.back() != ids.end()[-2])) return ids;
  const Tokens own = tokenizer.encode(text, /*add_special_tokens=*/false);
  if (own.empty() || own.size() == ids.size()) return ids;
  const bool doubled_start = run_of(own.front(), ids) > run_of(own.front(), own);
  const bool doubled_end =
      run_of(own.back(), std::views::reverse(ids)) > run_of(own.back(), std::views::reverse(own));
  if (doubled_start) ids.erase(ids.begin());
  if (doubled_end && ids.size() > own.size()) ids.pop_back();
  return ids;
}

/// Phi-4-mini's template reads the tools from the system message, as a JSON list of functions.
Json with_tools_in_system_message(Json messages, const Json& tools) {
  if (detail::text_in(messages.front(), "role") != "system") {
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", ""}});
  }
  Json functions = Json::array();
  for (const Json& tool : tools) {
    functions.push_back(tool.contains("function") ? tool["function"] : tool);
  }
  messages.front().emplace("tools", detail::json_text(functions));
  return messages;
}

}  // namespace

void TextEncoder::use_chat_template(const TemplateSource& source) {
  chat_template_ = ChatTemplate::load(folder_, source);
  conventions_.reset();
}

EncodedText TextEncoder::encode(const Json& prompt, const Json& variables) {
  if (prompt.is_string()) {
    const auto& text = prompt.get_ref<const std::string&>();
    return {text, encode_text(text, tokenizer_)};
  }
  require_input(prompt.is_array(), "expected text or a list of messages, found ",
                prompt.type_name());
  std::string text = render(prompt, /*add_generation_prompt=*/true, variables);
  Tokens ids = tokenizer_.encode(text, /*add_special_tokens=*/false);  // The template writes them.
  return {std::move(text), std::move(ids)};
}

std::string TextEncoder::render(const Json& messages, bool add_generation_prompt,
                                const Json& variables) {
  if (variables.contains("tools") && !variables["tools"].empty() && messages.is_array() &&
      !messages.empty() && conventions().reads_tools_in_system_message) {
    return chat_template().render(with_tools_in_system_message(messages, variables["tools"]),
                                  add_generation_prompt, variables);
  }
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
