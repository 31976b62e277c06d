// The formats whose calls are JSON: Hermes's, Llama's and Phi-4-mini's.
#include "episodes/tool_call_readers.h"

namespace ebb::detail::call_syntax {
namespace {

/// Models that were trained on one name for the arguments sometimes write the other.
ToolCall call_from_json(Json object) {
  ToolCall call{std::string(text_in(object, "name"))};
  require_input(!call.name.empty(), "the call has no 'name'");
  object.erase("name");
  call.arguments = take_field(object, object.contains("arguments") ? "arguments" : "parameters");
  require_input(!call.arguments.is_null() || object.empty(), "the call has no 'arguments'");
  if (call.arguments.is_null()) call.arguments = Json::object();
  parse_json_text(call.arguments);
  require_input(call.arguments.is_object(), "the call's arguments are not a JSON object");
  return call;
}

}  // namespace

/// A string in the object may spell a tag, so its end is found by counting braces.
Json read_json_object(std::string_view& rest) {
  rest = trim_start(rest);
  require_input(rest.starts_with('{'), "expected a JSON object");
  size_t end = 0;
  int64_t depth = 0;
  bool in_string = false;
  do {
    const char letter = rest[end];
    if (!in_string && (letter == '<' || letter == '\\')) break;
    if (letter == '"') in_string = !in_string;
    if (!in_string && letter == '{') ++depth;
    if (!in_string && letter == '}') --depth;
    end = std::min(end + (letter == '\\' ? 2 : 1), rest.size());
  } while (depth > 0 && end < rest.size());
  const std::string_view text = rest.substr(0, end);
  rest.remove_prefix(end);
  return parse_json(text, "the call");
}

ToolCall read_hermes_call(std::string_view& rest) { return call_from_json(read_json_object(rest)); }

/// Phi-4-mini writes a list of calls, or one call alone.
std::vector<ToolCall> read_phi4_calls(std::string_view& rest) {
  if (!take(rest, "[")) return {read_hermes_call(rest)};
  std::vector<ToolCall> calls;
  do {
    calls.push_back(read_hermes_call(rest));
  } while (take(rest, ","));
  require_input(take(rest, "]"), "expected ',' or ']' after a call");
  return calls;
}

/// An answer in JSON is a call only if it has a name and arguments, and nothing but calls follows.
void read_llama_answer(std::string_view answer, ParsedTurn& turn) {
  std::string_view rest = answer;
  take(rest, kPythonTag);
  const bool looks_like_call = trim_start(rest).starts_with('{') &&
                               find_text(rest, "\"name\"") != kNowhere &&
                               (find_text(rest, "\"parameters\"") != kNowhere ||
                                find_text(rest, "\"arguments\"") != kNowhere);
  try {
    while (looks_like_call && !trim_start(rest).empty()) {
      turn.calls.push_back(read_hermes_call(rest));
      take(rest, ";");
    }
  } catch (const InputError& error) {
    turn.errors.emplace_back(error.what());
    turn.calls.clear();
  }
  if (turn.calls.empty()) turn.content += answer;
}

}  // namespace ebb::detail::call_syntax
