#include "episodes/turn_format.h"

#include "core/text.h"
#include "data/datasets/columns.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "episodes/tool_calls.h"

namespace ebb::detail {

using namespace datasets;

bool offers_tools(const Json& variables) {
  return variables.contains(kToolsColumn) && !variables[kToolsColumn].empty();
}

const ChatModel& TurnFormat::chat() const {
  require_input(chat_.has_value(),
                "the policy has no chat template, which messages and tools need. Name a Jinja file "
                "in data.chat_template");
  return *chat_;
}

void TurnFormat::require_tool_calls() const {
  require_input(chat().tool_call_format().has_value(),
                "the policy's chat template writes no tool calls in the Hermes, Qwen3.5 or Llama "
                "format. Name one that does in data.chat_template");
}

std::string TurnFormat::decode(std::span<const TokenId> tokens) const {
  return tokenizer_.decode(tokens, /*skip_special_tokens=*/false);
}

Tokens TurnFormat::encode(const std::string& text) const {
  return tokenizer_.encode(text, /*add_special_tokens=*/false);
}

bool TurnFormat::is_end(TokenId token) const { return std::ranges::count(end_tokens_, token) > 0; }

Tokens TurnFormat::encode_prompt(const Json& messages, const Json& variables) const {
  if (offers_tools(variables)) require_tool_calls();
  return encode(chat().render_prompt(messages, variables, /*continues=*/true));
}

/// Templates such as Qwen3's rewrite earlier turns, so the real history is of no use here. The
/// messages are rendered after a stand-in for the turn, and all that follows the stand-in is taken.
Tokens TurnFormat::encode_reply(TokenId last, const Json& messages, const Json& variables) const {
  if (variables.is_null()) {
    std::string text;
    for (const Json& message : messages) {
      const Json& content = message.value("content", Json(""));
      text += content.is_string() ? content.get<std::string>() : json_text(content);
    }
    return encode(text);
  }
  const std::string stand_in = "@ebb-turn@";
  Json conversation = {make_message(kUser, "Hello."), make_message(kAssistant, stand_in)};
  conversation.insert(conversation.end(), messages.begin(), messages.end());
  const std::string text =
      chat().render_prompt(std::move(conversation), variables, /*continues=*/false);
  const size_t start = text.find(stand_in);
  require_input(start != std::string::npos,
                "the chat template leaves out the assistant's earlier turns");
  Tokens tokens = encode(text.substr(start + stand_in.size()));
  const auto end = std::ranges::find_if(tokens, [&](TokenId token) { return is_end(token); });
  if (is_end(last) && end != tokens.end() && trimmed(decode({tokens.begin(), end})).empty()) {
    tokens.erase(tokens.begin(), end + 1);  // The policy has closed its turn itself.
  }
  return tokens;
}

Action TurnFormat::read_turn(std::span<const TokenId> context, std::span<const TokenId> turn,
                             int64_t number, const Json& variables) const {
  Action action{.text = decode(turn), .context = decode(context)};
  Tokens shown(turn.begin(), turn.end() - (is_end(turn.back()) ? 1 : 0));
  if (chat_) std::erase_if(shown, [&](TokenId token) { return chat_->is_hidden(token); });
  ParsedTurn parsed{tokenizer_.decode(shown, /*skip_special_tokens=*/!chat_)};
  if (offers_tools(variables)) {
    parsed = ToolCallParser(*chat_->tool_call_format(), variables[kToolsColumn],
                            trimmed(action.context).ends_with(kThinkOpen))
                 .parse(parsed.content);
  }
  action.message = assistant_message(parsed, number);
  action.unparsed_calls = std::move(parsed.errors);
  return action;
}

}  // namespace ebb::detail
