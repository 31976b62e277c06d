#include "episodes/chat_session.h"

#include <random>

#include "data/datasets/json_values.h"

namespace ebb::detail {

int64_t check_prompt(const Tokens& prompt, const ChatRequest& request, const ChatModel& model) {
  if (prompt.empty()) throw ApiError::in_parameter("messages", "the prompt has no tokens");
  // A tokenizer may have added tokens for which the model has no embedding.
  for (const auto& [name, ids] :
       {std::pair("messages", &prompt), std::pair("stop_token_ids", &request.stop_token_ids)}) {
    if (ids->empty() || std::ranges::max(*ids) < model.vocab_size()) continue;
    throw ApiError::in_parameter(name, "the model has no token ", std::ranges::max(*ids));
  }
  const int64_t room = model.max_sequence_tokens() - std::ssize(prompt);
  if (request.max_tokens.value_or(1) <= room) return request.max_tokens.value_or(room);
  // Clients recognise this error by the words that OpenAI's and vLLM's servers use.
  throw ApiError({.code = "context_length_exceeded", .param = room > 0 ? "max_tokens" : "messages"},
                 concat("This model's maximum context length is ", model.max_sequence_tokens(),
                        " tokens, but the prompt has ", prompt.size(), " and the response needs ",
                        request.max_tokens.value_or(1)));
}

void StatelessSession::check_model(const std::optional<std::string>& name) const {
  if (!name || name == model_.name()) return;
  throw ApiError({.status = 404, .code = "model_not_found", .param = "model"},
                 concat("there is no model ", excerpt(*name), ". The server has ", model_.name()));
}

PreparedChat StatelessSession::prepare(ChatRequest& request) {
  auto [text, prompt] = model_.encode(request.conversation);
  const int64_t max_new_tokens = check_prompt(prompt, request, model_);
  GenerationRequest generation{std::move(prompt), max_new_tokens, request.sampling};
  std::random_device entropy;
  const RandomKey key{request.seed ? static_cast<uint64_t>(*request.seed)
                                   : std::uniform_int_distribution<uint64_t>()(entropy)};
  for (int64_t i = 0; i < request.choices; ++i) generation.keys.push_back(key.at(i));
  return {std::move(generation), std::move(text)};
}

}  // namespace ebb::detail
