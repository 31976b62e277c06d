#pragma once

#include "episodes/chat_model.h"
#include "episodes/http_server.h"

namespace ebb::detail {

/// Answers `/v1/chat/completions`, `/v1/models` and `/tokenize`, as OpenAI's and vLLM's servers do.
class ChatEndpoint {
 public:
  /// The model and the queue must outlive this object.
  ChatEndpoint(const ChatModel& model, GenerationQueue& queue, std::string api_key);

  /// Blocks until the request is answered. It is safe across threads.
  void handle(HttpExchange& exchange) const;

 private:
  void check_key(std::string_view authorization) const;
  void check_model(const std::optional<std::string>& name) const;
  void complete_chat(HttpExchange& exchange) const;
  Json tokenize(std::string_view body) const;
  Json describe_model() const;

  const ChatModel& model_;
  GenerationQueue& queue_;
  std::string api_key_;
  int64_t started_;  ///< In seconds since 1970.
};

}  // namespace ebb::detail
