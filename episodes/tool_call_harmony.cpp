// Harmony, the format of gpt-oss. A turn is a run of messages, each of the form
//   <|start|>assistant<|channel|>CHANNEL<|message|>BODY<|end|>
// The prompt has written the first `<|start|>assistant`. The channel `analysis` holds reasoning. A
// header with `to=functions.NAME`, before or after the channel, makes the body a call's arguments.
#include "episodes/response_text.h"
#include "episodes/tool_call_readers.h"

namespace ebb::detail::call_syntax {
namespace {

constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kFunctions = "functions.";

struct Message {
  std::string_view channel;
  std::string_view recipient;
  std::string body;
  bool lacks_body = false;  ///< No `<|message|>` ends the header. `body` has its stray words.
};

/// Takes the text before the next of harmony's tags.
std::string_view take_text(std::string_view& rest) {
  size_t end = 0;
  const auto is_here = [&](std::string_view tag) { return rest.substr(end).starts_with(tag); };
  while ((end = rest.find("<|", end)) != kNowhere && std::ranges::none_of(kHarmonyTags, is_here)) {
    ++end;
  }
  const std::string_view text = rest.substr(0, end);
  rest.remove_prefix(text.size());
  return text;
}

std::string_view take_word(std::string_view& rest) {
  rest = trim_start(rest);
  return take_until(rest, kSpace);
}

bool starts_header(std::string_view text) {
  return take(text, kHarmonyStart) || take(text, kHarmonyChannel) ||
         take(text, kHarmonyConstrain) || take(text, kHarmonyMessage) || take(text, kRecipient);
}

Message read_header(std::string_view& rest) {
  Message message;
  if (take(rest, kHarmonyStart)) take(rest, "assistant");
  for (bool names_channel = false;;) {
    std::string_view words = take_text(rest);
    if (names_channel) message.channel = take_word(words);
    if (take(words, kRecipient)) message.recipient = take_word(words);
    message.body += words;
    names_channel = take(rest, kHarmonyChannel);
    if (!names_channel && !take(rest, kHarmonyConstrain)) break;
  }
  message.lacks_body = !take(rest, kHarmonyMessage);
  return message;
}

/// Text without a header is an answer, as it is after a prompt that has begun one.
Message read_message(std::string_view& rest) {
  Message message = starts_header(rest) ? read_header(rest) : Message();
  if (!message.lacks_body) message.body = take_text(rest);
  for (const std::string_view end : {kHarmonyEnd, kHarmonyCallEnd, kHarmonyReturn}) {
    if (take(rest, end)) break;
  }
  return message;
}

ToolCall call_of(const Message& message) {
  std::string_view name = message.recipient;
  take(name, kFunctions);
  require_input(!name.empty(), "the call has no name");
  require_input(!message.lacks_body, "expected ", kHarmonyMessage, " after the call's header");
  std::string_view rest = message.body;
  if (trim_start(rest).empty()) return {std::string(name), Json::object()};
  Json arguments = read_json_object(rest);
  require_input(trim_start(rest).empty(), "expected nothing after the call's arguments");
  return {std::string(name), std::move(arguments)};
}

/// Joins the messages' text, with the reasoning in `<think>` as other families write it.
class Content {
 public:
  void add(std::string_view text, bool is_reasoning) {
    if (is_reasoning != in_reasoning_) {
      text_ += is_reasoning ? kThinkOpen : kThinkClose;
    } else if (!text_.empty() && !text.empty()) {
      text_ += '\n';
    }
    in_reasoning_ = is_reasoning;
    text_ += text;
  }

  void add(const Message& message) {
    if (!message.recipient.empty()) {
      add(concat(kRecipient, message.recipient, ' ', message.body), /*is_reasoning=*/false);
    } else if (!message.lacks_body || !message.body.empty()) {
      add(message.body, message.channel == "analysis");
    }
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  bool in_reasoning_ = false;
};

}  // namespace

ParsedTurn read_harmony_turn(std::string_view text, bool finds_calls) {
  ParsedTurn turn;
  Content content;
  while (!text.empty()) {
    const Message message = read_message(text);
    if (finds_calls && !message.recipient.empty()) {
      try {
        // The template names every result after the turn's first call.
        require_input(turn.calls.empty(), "a turn can make only one call");
        turn.calls.push_back(call_of(message));
        content.add("", /*is_reasoning=*/false);
        continue;
      } catch (const InputError& error) {
        turn.errors.emplace_back(error.what());
      }
    }
    content.add(message);
  }
  turn.content = content.text();
  return turn;
}

std::string settled_harmony_content(std::string_view text) {
  size_t begun = 0;
  for (const std::string_view tag : kHarmonyTags) begun = std::max(begun, begun_bytes(text, tag));
  text.remove_suffix(begun);
  Content content;
  while (!kRecipient.starts_with(trim_start(text))) {
    const Message message = read_message(text);
    if (message.lacks_body || !message.recipient.empty()) break;
    content.add(message);
  }
  return content.text();
}

}  // namespace ebb::detail::call_syntax
