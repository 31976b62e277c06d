#pragma once

#include "episodes/generation.h"

/// Parses the bodies of requests. Whatever is malformed or cannot be honoured is an ApiError that
/// names the parameter. A parameter that is null counts as absent.
namespace ebb::detail {

struct Conversation {
  Json messages;  ///< They are in the normal form of `datasets::standard_messages`.
  Json tools = Json::array();
  Json template_variables = Json::object();
  bool add_generation_prompt = true;
  bool continue_final_message = false;
};

/// A request to `/v1/chat/completions`.
struct ChatRequest {
  std::optional<std::string> model;
  Conversation conversation;
  bool parses_tool_calls = false;  ///< There are tools, and `tool_choice` is not "none".

  int64_t choices = 1;
  std::optional<int64_t> max_tokens;
  std::optional<int64_t> seed;
  SamplingSettings sampling;
  std::vector<std::string> stop;
  Tokens stop_token_ids;

  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;
  bool logprobs = false;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;
  bool stream = false;
  bool include_usage = false;

  /// No client sets this. In training it is the turn's number, from which its calls get their ids.
  std::optional<int64_t> turn;
};

/// A request to `/tokenize`, which has either a text or a conversation.
struct TokenizeRequest {
  std::optional<std::string> model;
  std::optional<std::string> prompt;
  bool add_special_tokens = true;
  Conversation conversation;
};

ChatRequest parse_chat_request(std::string_view body);
TokenizeRequest parse_tokenize_request(std::string_view body);

}  // namespace ebb::detail
