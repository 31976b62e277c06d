#include "episodes/turn_format.h"

#include "core/text.h"
#include "data/datasets/columns.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "episodes/tool_calls.h"

namespace ebb::detail {
namespace {

using namespace datasets;

/// These end a turn, but the next message also needs them as its header.
constexpr std::array<std::string_view, 3> kOpeningEnds = {"<|user|>", kGlmCallEnd, kGemmaCallEnd};

/// A turn with only the names and ids of `turn`'s calls. A call that was malformed has neither.
Json calls_alone(const Json& turn) {
  Json calls = turn.value(kToolCallsField, Json::array());
  if (calls.empty()) calls.push_back({{"type", "function"}, {"function", {{"name", "unknown"}}}});
  for (Json& call : calls) call["function"]["arguments"] = Json::object();
  Json message = make_message(kAssistant, "");
  message[kToolCallsField] = std::move(calls);
  return message;
}

}  // namespace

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
  require_input(chat().tool_call_format().has_value(), "the policy's chat template ",
                kWritesNoToolCalls, ". Name one that does in data.chat_template");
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
std::string TurnFormat::render_reply(const Json& turn, const Json& messages,
                                     const Json& variables) const {
  const std::string mark = "@ebb-turn@";
  const std::string& call_end = chat().conventions().call_end;
  // The templates of gpt-oss and Gemma 4 write a result only after its call.
  const bool answers_calls = !call_end.empty() && !messages.empty() && has_role(messages[0], kTool);
  Json conversation = {make_message(kUser, answers_calls ? mark : "Hello."),
                       answers_calls ? calls_alone(turn) : make_message(kAssistant, mark)};
  conversation.insert(conversation.end(), messages.begin(), messages.end());
  const std::string text =
      chat().render_prompt(std::move(conversation), variables, /*continues=*/false);
  size_t start = text.find(mark);
  if (start != std::string::npos) {
    start = answers_calls ? text.find(call_end, start) : start + mark.size();
  }
  require_input(start != std::string::npos,
                "the chat template leaves out the assistant's earlier turns");
  return text.substr(start);
}

int64_t TurnFormat::repeated_end(TokenId last, const Tokens& reply) const {
  // Harmony's `<|end|>` stops no sampling, but takes the place of `<|return|>` in a history.
  const auto end = chat().tool_call_format() == ToolCallFormat::kHarmony
                       ? reply.begin()
                       : std::ranges::find_if(reply, [&](TokenId token) { return is_end(token); });
  if (!is_end(last) || end == reply.end() || !trimmed(decode({reply.begin(), end})).empty()) {
    return 0;
  }
  if (*end != last && std::ranges::count(kOpeningEnds, decode({end, end + 1})) > 0) return 0;
  return end + 1 - reply.begin();
}

Tokens TurnFormat::encode_reply(const Json& turn, TokenId last, const Json& messages,
                                const Json& variables) const {
  if (variables.is_null()) {
    std::string text;
    for (const Json& message : messages) {
      const Json& content = message.value("content", Json(""));
      text += content.is_string() ? content.get<std::string>() : json_text(content);
    }
    return encode(text);
  }
  Tokens tokens = encode(render_reply(turn, messages, variables));
  tokens.erase(tokens.begin(), tokens.begin() + repeated_end(last, tokens));
  return tokens;
}

Action TurnFormat::read_turn(std::span<const TokenId> context, std::span<const TokenId> turn,
                             int64_t number, const Json& variables) const {
  Action action{.text = decode(turn), .context = decode(context)};
  Tokens shown(turn.begin(), turn.end() - (is_end(turn.back()) ? 1 : 0));
  if (chat_) std::erase_if(shown, [&](TokenId token) { return chat_->is_hidden(token); });
  ParsedTurn parsed{tokenizer_.decode(shown, /*skip_special_tokens=*/!chat_)};
  const bool has_tools = offers_tools(variables);
  if (has_tools || (chat_ && has_channels(chat_->tool_call_format()))) {
    const ToolCallFormat format = *chat_->tool_call_format();
    parsed = ToolCallParser(format, has_tools ? &variables[kToolsColumn] : nullptr,
                            opens_reasoning(format, action.context))
                 .parse(parsed.content);
  }
  action.message = assistant_message(parsed, number);
  action.unparsed_calls = std::move(parsed.errors);
  return action;
}

}  // namespace ebb::detail
