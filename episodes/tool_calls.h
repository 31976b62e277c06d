#pragma once

#include "core/json.h"
#include "episodes/tool_call_format.h"

namespace ebb::detail {

struct ToolCall {
  std::string name;
  Json arguments;  ///< Always an object.
};

struct ParsedTurn {
  /// The text outside the calls. A call that cannot be parsed stays in it.
  std::string content;
  std::vector<ToolCall> calls;
  std::vector<std::string> errors;  ///< What is wrong with each call that cannot be parsed.
};

/// The id of a call in an episode. Both numbers count from 0.
std::string tool_call_id(int64_t turn, size_t call);

/// The turn as the assistant's message, with an object of arguments in each of its `tool_calls`.
Json assistant_message(const ParsedTurn& parsed, int64_t turn);

/// Whether a prompt ends with the tag that opens the assistant's reasoning.
bool opens_reasoning(ToolCallFormat format, std::string_view prompt);

/// Finds the tool calls in an assistant's turn, in linear time. Its reasoning is not searched, and
/// stays in the content. There it is in `<think>` tags, however the model has marked it.
class ToolCallParser {
 public:
  /// `tools` is a list in OpenAI's form. Its schemas give the types of Qwen3.5's and GLM-4.5's
  /// parameters, which are all written as text. If it is null, calls are not looked for.
  ToolCallParser(ToolCallFormat format, const Json* tools, bool starts_in_reasoning)
      : format_(format), tools_(tools), starts_in_reasoning_(starts_in_reasoning) {}

  /// The last call may lack its closing tag, because that is often a stop string.
  ParsedTurn parse(std::string_view text) const;

  /// What will be the start of an unfinished turn's content, however the turn goes on.
  std::string settled_content(std::string_view text) const;

 private:
  /// Takes the reasoning off the front of a turn. Unless the turn `is_whole`, an end that may yet
  /// become one of the reasoning's tags is dropped.
  std::string take_reasoning(std::string_view& rest, bool is_whole) const;

  /// How much of an unfinished answer cannot be a part of a call.
  size_t bytes_before_calls(std::string_view answer) const;

  ToolCallFormat format_;
  const Json* tools_;
  bool starts_in_reasoning_;
};

}  // namespace ebb::detail
