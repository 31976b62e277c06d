#pragma once

#include <functional>

#include "episodes/chat_choice.h"

namespace ebb::detail {

/// What a request asks of the engine.
struct PreparedChat {
  GenerationRequest generation;
  std::string prompt_text;  ///< The end of the prompt is enough.
  /// If it is set, it is called once: with the first choice before the client hears that it is
  /// finished, or with null if the request fails.
  std::function<void(const ChatChoice*)> on_end;
};

/// The holder of an API key, which decides how its conversations become tokens. Its methods throw
/// an ApiError, and are safe across threads.
class ChatSession {
 public:
  virtual ~ChatSession() = default;

  /// Throws if the request names a model that the holder of this key cannot use.
  virtual void check_model(const std::optional<std::string>& name) const = 0;

  /// It may change the request.
  virtual PreparedChat prepare(ChatRequest& request) = 0;

  /// The prompt that `prepare` gives, or has given, for this conversation.
  virtual Tokens tokenize(Conversation conversation) = 0;
};

/// Renders each conversation anew, and samples as its request says.
class StatelessSession : public ChatSession {
 public:
  explicit StatelessSession(const ChatModel& model) : model_(model) {}

  void check_model(const std::optional<std::string>& name) const override;
  PreparedChat prepare(ChatRequest& request) override;
  Tokens tokenize(Conversation conversation) override {
    return model_.encode(std::move(conversation)).ids;
  }

 private:
  const ChatModel& model_;
};

/// Returns the most tokens that a response to the prompt may have.
int64_t check_prompt(const Tokens& prompt, const ChatRequest& request, const ChatModel& model);

}  // namespace ebb::detail
