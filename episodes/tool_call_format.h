#pragma once

#include <array>
#include <optional>

#include "data/text_encoder.h"

namespace ebb::detail {

enum class ToolCallFormat {
  kHermes,    ///< JSON with `name` and `arguments`, inside `<tool_call>`. Qwen2.5 and Qwen3 use it.
  kQwen35,    ///< `<function=NAME>` and `<parameter=KEY>`, inside `<tool_call>`.
  kLlama,     ///< Bare JSON with `name` and `parameters`, as the whole answer.
  kGlm45,     ///< The name, then `<arg_key>` and `<arg_value>`, inside `<tool_call>`.
  kGemma4,    ///< `call:NAME{KEY:VALUE}`, inside `<|tool_call>`.
  kHarmony,   ///< gpt-oss's message `to=functions.NAME`, whose body is the arguments in JSON.
  kOlmo3,     ///< Calls in Python's syntax, inside `<function_calls>`.
  kPhi4Mini,  ///< A JSON list of calls like Hermes's, inside `<|tool_call|>`.
};

/// Completes "the chat template ..." in the error for tools that a model cannot call.
inline constexpr std::string_view kWritesNoToolCalls =
    "writes no tool calls in the format of Hermes, Qwen3.5, Llama, GLM-4.5, Gemma 4, gpt-oss, "
    "OLMo 3 or Phi-4-mini";

inline constexpr std::string_view kGlmKeyOpen = "<arg_key>";
inline constexpr std::string_view kGlmKeyClose = "</arg_key>";
inline constexpr std::string_view kGlmValueOpen = "<arg_value>";
inline constexpr std::string_view kGlmValueClose = "</arg_value>";

inline constexpr std::string_view kGemmaQuote = "<|\"|>";

inline constexpr std::string_view kHarmonyStart = "<|start|>";
inline constexpr std::string_view kHarmonyChannel = "<|channel|>";
inline constexpr std::string_view kHarmonyConstrain = "<|constrain|>";
inline constexpr std::string_view kHarmonyMessage = "<|message|>";
inline constexpr std::string_view kHarmonyEnd = "<|end|>";
inline constexpr std::string_view kHarmonyReturn = "<|return|>";
inline constexpr std::array kHarmonyTags = {kHarmonyStart,   kHarmonyChannel, kHarmonyConstrain,
                                            kHarmonyMessage, kHarmonyEnd,     kHarmonyReturn,
                                            kHarmonyCallEnd};

/// The tags around the calls and the reasoning in a turn.
struct TurnTags {
  std::string_view call_open = kToolCallOpen;
  std::string_view call_close = kToolCallClose;
  std::string_view reasoning_open = kThinkOpen;
  std::string_view reasoning_close = kThinkClose;
};

inline TurnTags tags_of(ToolCallFormat format) {
  switch (format) {
    case ToolCallFormat::kGemma4:
      return {"<|tool_call>", "<tool_call|>", "<|channel>thought", "<channel|>"};
    case ToolCallFormat::kOlmo3:
      return {"<function_calls>", "</function_calls>"};
    case ToolCallFormat::kPhi4Mini:
      return {kPhiCallsOpen, kPhiCallsClose};
    default:
      return {};
  }
}

/// Whether a turn has channels, and so needs the parser even where there are no tools.
inline bool has_channels(std::optional<ToolCallFormat> format) {
  return format == ToolCallFormat::kHarmony || format == ToolCallFormat::kGemma4;
}

/// All the tags that the parser reads. Any of them may be, or start with, a special token.
std::vector<std::string_view> parsed_tags(ToolCallFormat format);

/// Has the chat template write a tool call, and recognises its format. Returns nothing if the
/// template writes no tool calls, or writes them in another format.
std::optional<ToolCallFormat> detect_tool_call_format(TextEncoder& encoder);

}  // namespace ebb::detail
