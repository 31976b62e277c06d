#pragma once

#include "core/error.h"
#include "data/datasets/json_values.h"
#include "episodes/tool_calls.h"

/// The syntax of each format of tool calls. The functions that read take their text off the front
/// of `rest`, also when they throw an InputError. The search for the next call goes on from there,
/// so that no text is read twice.
namespace ebb::detail::call_syntax {

inline constexpr size_t kNowhere = std::string_view::npos;
inline constexpr std::string_view kSpace = " \t\n\r";
inline constexpr std::string_view kPythonTag = "<|python_tag|>";

inline std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.size(), text.find_first_not_of(kSpace)));
}

inline std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Takes white space and `word`, if they come next.
inline bool take(std::string_view& rest, std::string_view word) {
  if (!trim_start(rest).starts_with(word)) return false;
  rest = trim_start(rest).substr(word.size());
  return true;
}

/// Takes the text before the first of the characters `ends`, or all of it, and trims it.
inline std::string_view take_until(std::string_view& rest, std::string_view ends) {
  const std::string_view text = rest.substr(0, rest.find_first_of(ends));
  rest.remove_prefix(text.size());
  return trimmed(text);
}

/// Reads the name of a function or an argument, in a format that does not quote it.
inline std::string read_name(std::string_view& rest) {
  rest = trim_start(rest);
  const std::string_view name = take_until(rest, " \t\n\r<>(){}[]=,\"'");
  require_input(!name.empty(), "expected a name");
  return std::string(name);
}

Json read_json_object(std::string_view& rest);

// Each of these starts after its format's opening tag, and stops before the closing one.
ToolCall read_hermes_call(std::string_view& rest);
ToolCall read_qwen35_call(std::string_view& rest, const Json& tools);
ToolCall read_glm_call(std::string_view& rest, const Json& tools);
ToolCall read_gemma4_call(std::string_view& rest);
std::vector<ToolCall> read_olmo3_calls(std::string_view& rest);
std::vector<ToolCall> read_phi4_calls(std::string_view& rest);

/// Adds an answer in Llama's format to the turn, as calls or as content.
void read_llama_answer(std::string_view answer, ParsedTurn& turn);

/// Reads a whole turn of gpt-oss. Without `finds_calls`, a message to a tool is content.
ParsedTurn read_harmony_turn(std::string_view text, bool finds_calls);

/// The content of an unfinished turn of gpt-oss, up to where it may yet become something else.
std::string settled_harmony_content(std::string_view text);

}  // namespace ebb::detail::call_syntax
