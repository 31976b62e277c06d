#pragma once

#include "episodes/chat_session.h"
#include "episodes/http_server.h"

namespace ebb::detail {

/// Answers `/v1/chat/completions`, `/v1/models` and `/tokenize`, as OpenAI's and vLLM's servers do.
class ChatEndpoint {
 public:
  /// Returns null for a key that is not live.
  using FindSession = std::function<std::shared_ptr<ChatSession>(std::string_view key)>;

  /// The model and the queue must outlive this object.
  ChatEndpoint(const ChatModel& model, GenerationQueue& queue, FindSession find_session);

  /// The same with one key, whose requests have nothing to do with each other.
  ChatEndpoint(const ChatModel& model, GenerationQueue& queue, std::string api_key);

  /// Blocks until the request is answered. It is safe across threads.
  void handle(HttpExchange& exchange) const;

 private:
  std::shared_ptr<ChatSession> session_of(std::string_view authorization) const;
  void complete_chat(HttpExchange& exchange, ChatSession& session) const;
  Json tokenize(std::string_view body, ChatSession& session) const;
  Json describe_model() const;

  const ChatModel& model_;
  GenerationQueue& queue_;
  FindSession find_session_;
  int64_t started_;  ///< In seconds since 1970.
};

}  // namespace ebb::detail
