#include "episodes/chat_choice.h"

#include "core/log.h"
#include "data/datasets/json_values.h"
#include "data/tokenizer/unicode.h"
#include "episodes/random_text.h"

namespace ebb::detail {

ChatChoice::ChatChoice(int64_t index, const ChatModel& model, const ChatRequest& request,
                       std::string_view prompt)
    : index_(index),
      model_(model),
      request_(request),
      text_(model.tokenizer(), request.stop, request.include_stop_str_in_output) {
  const std::optional<ToolCallFormat> format = model.tool_call_format();
  if (request.parses_tool_calls || (has_channels(format) && request.skip_special_tokens)) {
    parser_.emplace(*format, request.parses_tool_calls ? &request.conversation.tools : nullptr,
                    opens_reasoning(*format, prompt));
  }
}

void ChatChoice::add(const SampleUpdate& update) {
  for (size_t i = 0; i < update.tokens.size() && !finish_; ++i) {
    const TokenId token = tokens_.emplace_back(update.tokens[i]);
    logprobs_.push_back(update.logprobs[i]);
    const bool is_last = update.finish && i + 1 == update.tokens.size();
    const bool is_stop_token = (is_last && update.finish == FinishReason::kStop) ||
                               std::ranges::count(request_.stop_token_ids, token) > 0;
    const bool is_hidden = request_.skip_special_tokens && model_.is_hidden(token, request_.stop);
    if ((!is_stop_token || request_.include_stop_str_in_output) && !is_hidden) text_.add(token);
    if (is_stop_token || is_last || text_.stopped()) {
      finish(is_stop_token ? FinishReason::kStop : FinishReason::kLength);
    }
  }
}

void ChatChoice::finish(FinishReason reason) {
  text_.finish();
  finish_ = text_.stopped() ? FinishReason::kStop : reason;
  turn_ = parser_ ? parser_->parse(text_.text()) : ParsedTurn{text_.text()};
  for (const std::string& error : turn_.errors) {
    log::debug("a tool call cannot be parsed, and is returned as text: ", error);
  }
}

Json ChatChoice::tool_calls(bool with_indices) const {
  Json calls = Json::array();
  for (const auto& [name, arguments] : turn_.calls) {
    Json call = {{"id", request_.turn ? tool_call_id(*request_.turn, calls.size())
                                      : "call_" + random_hex(12)},
                 {"type", "function"},
                 {"function", {{"name", name}, {"arguments", json_text(arguments)}}}};
    if (with_indices) call["index"] = calls.size();
    calls.push_back(std::move(call));
  }
  return calls;
}

Json ChatChoice::logprobs(size_t first_token) const {
  Json content = Json::array();
  for (size_t i = first_token; i < tokens_.size(); ++i) {
    const std::optional<std::string> text = token_text(tokens_[i], model_.tokenizer());
    content.push_back(
        {{"token", request_.return_tokens_as_token_ids
                       ? concat("token_id:", tokens_[i])
                       : text.value_or(std::string(tokenization::kReplacementCharacter))},
         {"logprob", logprobs_[i]},
         {"bytes", text ? Json(std::vector<uint8_t>(text->begin(), text->end())) : Json()},
         {"top_logprobs", Json::array()}});
  }
  return {{"content", std::move(content)}};
}

Json ChatChoice::entry(const std::string& key, Json message, size_t first_token) const {
  Json choice = {{"index", index_},
                 {key, std::move(message)},
                 {"logprobs", request_.logprobs ? logprobs(first_token) : Json()},
                 {"finish_reason", nullptr}};
  if (finish_) {
    const bool calls = finish_ == FinishReason::kStop && !turn_.calls.empty();
    choice["finish_reason"] = calls ? "tool_calls" : finish_reason_name(*finish_);
  }
  if (request_.return_token_ids) {
    choice["token_ids"] = Tokens(tokens_.begin() + first_token, tokens_.end());
  }
  return choice;
}

Json ChatChoice::whole() const {
  Json message = {{"role", "assistant"}, {"content", turn_.content}};
  if (!turn_.calls.empty()) {
    if (turn_.content.empty()) message["content"] = nullptr;
    message["tool_calls"] = tool_calls(/*with_indices=*/false);
  }
  return entry("message", std::move(message), 0);
}

Json ChatChoice::next_chunk() {
  Json delta = Json::object();
  if (sent_tokens_ == 0) delta = {{"role", "assistant"}, {"content", ""}};
  std::string_view content = finish_ ? turn_.content : text_.settled();
  std::string parsed;
  if (!finish_ && parser_) content = parsed = parser_->settled_content(content);
  if (content.size() > sent_bytes_) {
    delta["content"] = content.substr(std::exchange(sent_bytes_, content.size()));
  }
  if (!turn_.calls.empty()) delta["tool_calls"] = tool_calls(/*with_indices=*/true);
  return entry("delta", std::move(delta), std::exchange(sent_tokens_, tokens_.size()));
}

}  // namespace ebb::detail
