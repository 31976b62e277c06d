#pragma once

#include <string>

#include "core/json.h"
#include "data/chat/chat_template.h"

namespace ebb::detail {

inline const std::string kThinkOpen = "<think>";
inline const std::string kThinkClose = "</think>";

/// The names that files and chat templates have for a message's reasoning.
inline const std::vector<std::string> kReasoningFields = {"reasoning_content", "reasoning",
                                                          "thinking"};

/// The form in which a chat template expects tool calls, tools and reasoning. Templates declare
/// none of this, so it is learned by rendering small conversations. Where the template refuses
/// them all, the defaults stand, which are the conventions that `transformers` documents.
struct ChatConventions {
  static ChatConventions probe(const ChatTemplate& chat);

  bool writes_tool_calls = true;
  bool needs_call_ids = false;
  bool needs_flat_calls = false;    ///< It reads `call.name` and not `call.function.name`.
  bool needs_null_content = false;  ///< It recognises a tool call by its null content.
  bool takes_argument_objects = true;
  bool takes_argument_text = false;  ///< It writes JSON text without quoting it again.
  bool takes_result_objects = false;

  bool writes_tools = true;
  bool needs_nested_tools = false;  ///< It reads `tool.function.name` and not `tool.name`.

  bool writes_any_role = false;

  std::string reasoning_field;  ///< The message's field that it reads reasoning from, if any.
  bool knows_think_tags = false;
  bool breaks_lines_at_think_tags = false;
  std::string think_opening;  ///< The `<think>` and space that end its generation prompt, if any.
};

}  // namespace ebb::detail
