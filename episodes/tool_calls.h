#pragma once

#include "core/json.h"
#include "episodes/tool_call_format.h"

namespace ebb::detail {

inline constexpr std::string_view kToolCallOpen = "<tool_call>";
inline constexpr std::string_view kToolCallClose = "</tool_call>";

struct ToolCall {
  std::string name;
  Json arguments;  ///< Always an object.
};

struct ParsedTurn {
  /// The text outside the calls. A call that cannot be parsed stays in it, as it was written.
  std::string content;
  std::vector<ToolCall> calls;
  std::vector<std::string> errors;  ///< What is wrong with each call that cannot be parsed.
};

/// The id of a call in an episode. Both numbers count from 0.
std::string tool_call_id(int64_t turn, size_t call);

/// The turn as the assistant's message, with an object of arguments in each of its `tool_calls`.
Json assistant_message(const ParsedTurn& parsed, int64_t turn);

/// Finds the tool calls in an assistant's turn, in linear time. Its reasoning is not searched.
class ToolCallParser {
 public:
  /// `tools` is a list in OpenAI's form. Its schemas give the types of Qwen3.5's parameters, which
  /// are all written as text. `starts_in_reasoning` says that the prompt has opened `<think>`.
  ToolCallParser(ToolCallFormat format, const Json& tools, bool starts_in_reasoning)
      : format_(format), tools_(&tools), starts_in_reasoning_(starts_in_reasoning) {}

  /// The last call may lack its `</tool_call>`, because that is often a stop string.
  ParsedTurn parse(std::string_view text) const;

  /// The start of an unfinished turn that will be the start of its content, however it goes on.
  std::string_view settled_content(std::string_view text) const;

 private:
  /// Where the text after the reasoning starts.
  size_t answer_start(std::string_view text) const;

  ToolCallFormat format_;
  const Json* tools_;
  bool starts_in_reasoning_;
};

}  // namespace ebb::detail
