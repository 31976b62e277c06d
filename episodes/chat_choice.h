#pragma once

#include "episodes/chat_model.h"
#include "episodes/response_text.h"
#include "episodes/tool_calls.h"

namespace ebb::detail {

/// Turns one sample's tokens into an entry of a chat completion's `choices`, whole or in chunks.
class ChatChoice {
 public:
  /// `prompt` is the rendered conversation. The model and the request must outlive this object.
  ChatChoice(int64_t index, const ChatModel& model, const ChatRequest& request,
             std::string_view prompt);

  /// Takes tokens up to the first that ends the choice, and ignores any later ones.
  void add(const SampleUpdate& update);

  bool is_finished() const { return finish_.has_value(); }
  int64_t token_count() const { return std::ssize(tokens_); }

  /// All that was sampled. The choice must be finished.
  SampleUpdate sampled() const { return {index_, tokens_, logprobs_, finish_}; }
  const ParsedTurn& turn() const { return turn_; }

  /// The entry for a response that is not streamed. The choice must be finished.
  Json whole() const;

  /// The entry for a chunk, with what is new since the last one. Tool calls come whole, in the
  /// chunk that has the finish reason.
  Json next_chunk();

 private:
  void finish(FinishReason reason);
  Json tool_calls(bool with_indices) const;
  Json logprobs(size_t first_token) const;
  Json entry(const std::string& key, Json message, size_t first_token) const;

  int64_t index_;
  const ChatModel& model_;
  const ChatRequest& request_;
  std::optional<ToolCallParser> parser_;
  ResponseText text_;
  Tokens tokens_;
  std::vector<float> logprobs_;
  std::optional<FinishReason> finish_;
  ParsedTurn turn_;  ///< It is set when the choice finishes.
  size_t sent_tokens_ = 0;
  size_t sent_bytes_ = 0;
};

}  // namespace ebb::detail
