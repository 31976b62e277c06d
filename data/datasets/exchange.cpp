#include "data/datasets/exchange.h"

#include <algorithm>

#include "core/error.h"
#include "data/chat/conventions.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "data/datasets/rendering.h"

namespace ebb::datasets {
namespace {

std::string fill_template(std::string_view pattern, const std::string& prompt) {
  std::string text;
  int64_t places = 0;
  while (!pattern.empty()) {
    size_t used = 1;
    if (pattern.starts_with("{{}}")) {
      text += "{}";
      used = 4;
    } else if (pattern.starts_with("{}")) {
      text += prompt;
      used = 2;
      ++places;
    } else {
      text += pattern.front();
    }
    pattern.remove_prefix(used);
  }
  require_input(places == 1, "data.prompt_template must have one {} for the prompt, and has ",
                places, "; write {{}} for a pair of braces");
  return text;
}

Json as_messages(const Json& content, const std::string& role) {
  return content.is_string() ? Json::array({make_message(role, content)}) : content;
}

/// Loss flags and the spelling of a role do not change what a message says.
bool says_the_same(const Json& left, const Json& right) {
  return left["role"] == right["role"] && left["content"] == right["content"] &&
         left.value(kToolCallsField, Json()) == right.value(kToolCallsField, Json());
}

bool goes_on_from(const Json& message, const Json& prefill) {
  return detail::is_prefill(prefill) && has_role(message, kAssistant) &&
         message["content"].is_string() &&
         detail::text_of(message["content"]).starts_with(detail::text_of(prefill["content"]));
}

/// Returns the exchange if the response is a whole conversation, which repeats any prompt. Only one
/// of the two needs to have the system message.
std::optional<Exchange> whole_conversation(const Json& prompt, const Json& response) {
  if (!response.is_array()) return std::nullopt;
  if (!prompt.is_array()) {
    if (prompt.is_string() && has_role(response.front(), kAssistant)) return std::nullopt;
    return Exchange{response, 0};
  }
  if (has_role(response.front(), kAssistant) && !has_role(prompt.front(), kAssistant)) {
    return std::nullopt;
  }
  Exchange whole{response};
  Json& messages = whole.content;
  const bool has_system = has_role(prompt.front(), kSystem);
  if (has_system && !has_role(messages.front(), kSystem)) {
    messages.insert(messages.begin(), prompt.front());
  }
  const auto start = messages.begin() + (!has_system && has_role(messages[0], kSystem) ? 1 : 0);
  const auto [unsaid, rest] =
      std::mismatch(prompt.begin(), prompt.end(), start, messages.end(), says_the_same);
  if (rest == messages.end()) return std::nullopt;
  whole.prompt_size = rest - messages.begin();
  if (unsaid == prompt.end()) return whole;
  const bool asked = unsaid != prompt.begin();
  if (!asked || unsaid + 1 != prompt.end() || !goes_on_from(*rest, *unsaid)) return std::nullopt;
  if (const size_t bytes = detail::text_of((*unsaid)["content"]).size(); bytes > 0) {
    whole.prefill_bytes = bytes;
  }
  return whole;
}

}  // namespace

void check_format(const PromptFormat& format) {
  if (format.prompt_template) fill_template(*format.prompt_template, "");
}

Json dress_prompt(Json prompt, const PromptFormat& format) {
  if (format.as_chat) prompt = as_messages(prompt, kUser);
  if (format.prompt_template) {
    Json& text = prompt.is_string() ? prompt : prompt[last_user_message(prompt)]["content"];
    require_input(text.is_string(), "data.prompt_template needs the user's last message as text");
    text = fill_template(*format.prompt_template, text.get_ref<const std::string&>());
  }
  if (format.system_prompt) {
    require_input(prompt.is_array(),
                  "data.system_prompt is for conversations, and this is text; set data.as_chat");
    if (!has_role(prompt.front(), kSystem)) {
      prompt.insert(prompt.begin(), make_message(kSystem, *format.system_prompt));
    }
  }
  return prompt;
}

Exchange Exchange::of(const Json& prompt, const Json& response, const PromptFormat& format) {
  return of(prompt, response, format, [](Json& /*question*/) {});
}

Exchange Exchange::of(Json prompt, const Json& response, const PromptFormat& format,
                      const std::function<void(Json&)>& extend) {
  if (std::optional<Exchange> whole = whole_conversation(prompt, response)) {
    extend(whole->content);
    const int64_t size = std::ssize(whole->content);
    whole->content = dress_prompt(std::move(whole->content), format);
    if (prompt.is_array()) whole->prompt_size += std::ssize(whole->content) - size;
    return std::move(*whole);
  }
  if (prompt.is_null()) {
    require_input(!format.as_chat && !format.prompt_template && !format.system_prompt,
                  "data.as_chat, data.prompt_template and data.system_prompt need a prompt, and "
                  "this text has none apart; unset them, or set data.prompt_key");
    return {response, 0};
  }
  extend(prompt);
  Json content = dress_prompt(response.is_array() ? as_messages(prompt, kUser) : prompt, format);
  if (content.is_string()) {
    const auto& text = content.get_ref<const std::string&>();
    return {text + response.get_ref<const std::string&>(), std::ssize(text)};
  }
  const int64_t prompt_size = std::ssize(content);
  for (Json& message : as_messages(response, kAssistant)) content.push_back(std::move(message));
  return {std::move(content), prompt_size};
}

void Exchange::continue_final_message() {
  if (!content.is_array() || prompt_size == 0) return;
  Json& prefill = content[prompt_size - 1];
  Json& response = content[prompt_size];
  if (!detail::is_prefill(prefill) || !has_role(response, kAssistant) ||
      !response["content"].is_string()) {
    return;
  }
  const std::string start = prefill["content"];
  if (!start.empty() || prefill.contains(kReasoningField)) prefill_bytes = start.size();
  std::string rest = response["content"];
  if (detail::trimmed(start).starts_with(detail::kThinkOpen) &&
      start.find(detail::kThinkClose) == std::string::npos && response.contains(kReasoningField)) {
    const std::string line = start.find('\n') == std::string::npos ? "" : "\n";
    rest = concat(detail::text_of(detail::take_field(response, kReasoningField)), line,
                  detail::kThinkClose, line, line, rest);
  }
  prefill.erase(kWeightField);
  prefill.update(response);
  prefill["content"] = start + rest;
  content.erase(prompt_size--);
}

}  // namespace ebb::datasets
