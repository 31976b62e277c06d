#pragma once

#include <optional>
#include <string>

#include "core/json.h"
#include "data/chat/chat_template.h"

namespace ebb::detail {

inline const std::string kThinkOpen = "<think>";
inline const std::string kThinkClose = "</think>";

/// The names that files and chat templates have for a message's reasoning.
inline const std::vector<std::string> kReasoningFields = {"reasoning_content", "reasoning",
                                                          "thinking"};

/// The tags around a call in Hermes's format, and around a list of calls in Phi-4-mini's.
inline constexpr std::string_view kToolCallOpen = "<tool_call>";
inline constexpr std::string_view kToolCallClose = "</tool_call>";
inline constexpr std::string_view kPhiCallsOpen = "<|tool_call|>";
inline constexpr std::string_view kPhiCallsClose = "<|/tool_call|>";

/// The tokens with which some families end a turn that calls tools.
inline constexpr std::string_view kHarmonyCallEnd = "<|call|>";
inline constexpr std::string_view kGemmaCallEnd = "<|tool_response>";
inline constexpr std::string_view kGlmCallEnd = "<|observation|>";

/// How calls are spelled in a message's content, for a template that does not read `tool_calls`.
enum class InlineCalls { kNone, kHermes, kPhi4Mini };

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
  InlineCalls inline_calls = InlineCalls::kNone;
  std::string call_end;  ///< The token that ends a turn with calls, if other turns end otherwise.
  bool refuses_text_with_reasoned_calls = false;  ///< A turn with calls has text or reasoning.

  bool writes_tools = true;
  bool needs_nested_tools = false;  ///< It reads `tool.function.name` and not `tool.name`.
  bool reads_tools_in_system_message = false;  ///< As JSON text, in the message's field `tools`.

  bool writes_any_role = false;

  /// What it writes after the assistant's text at the end of a conversation.
  std::optional<std::string> after_last_turn;

  std::string reasoning_field;  ///< The message's field that it reads reasoning from, if any.
  bool knows_think_tags = false;
  bool breaks_lines_at_think_tags = false;
  std::string think_opening;  ///< The `<think>` and space that end its generation prompt, if any.
};

}  // namespace ebb::detail
