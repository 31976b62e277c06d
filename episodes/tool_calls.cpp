#include "episodes/tool_calls.h"

#include "core/error.h"
#include "data/datasets/json_values.h"
#include "episodes/response_text.h"

namespace ebb::detail {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kSpace = " \t\n\r";
constexpr std::string_view kPythonTag = "<|python_tag|>";
constexpr std::string_view kParameterOpen = "<parameter=";
constexpr std::string_view kParameterClose = "</parameter>";
constexpr std::string_view kFunctionClose = "</function>";

// The functions that read take their text off the front of `rest`, also when they throw. The search
// for the next call goes on from there, so that no text is read twice.

std::string_view trim_start(std::string_view text) {
  return text.substr(std::min(text.size(), text.find_first_not_of(kSpace)));
}

std::string_view trim_end(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Takes white space and `word`, if they come next.
bool take(std::string_view& rest, std::string_view word) {
  if (!trim_start(rest).starts_with(word)) return false;
  rest = trim_start(rest).substr(word.size());
  return true;
}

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

const Json kNull;

/// Returns null if `value` is no object or lacks the key.
const Json& member(const Json& value, const std::string& key) {
  return value.contains(key) ? value[key] : kNull;
}

const Json& properties_of(const std::string& name, const Json& tools) {
  for (const Json& tool : tools) {
    const Json& function = member(tool, "function");
    if (text_in(function, "name") == name) {
      return member(member(function, "parameters"), "properties");
    }
  }
  return kNull;
}

/// Whether a JSON schema names this type, alone, in a list or in one of its alternatives.
bool names_type(const Json& schema, const std::string& type) {
  const auto is_type = [&](const Json& name) { return text_of(name) == type; };
  const auto allows = [&](const Json& choice) { return names_type(choice, type); };
  return std::ranges::any_of(member(schema, "type"), is_type) ||
         std::ranges::any_of(member(schema, "anyOf"), allows) ||
         std::ranges::any_of(member(schema, "oneOf"), allows);
}

/// Qwen3.5's template writes lists and objects as JSON, and other values as Python prints them.
Json typed_value(std::string_view text, const Json& schema) {
  const std::string_view word = trimmed(text);
  const bool may_be_text = names_type(schema, "string");
  if ((word == "None" || word == "null") && (!may_be_text || names_type(schema, "null"))) return {};
  if (may_be_text) return text;
  if (word == "True" || word == "False") return word == "True";
  try {
    return parse_json(text, "a parameter");
  } catch (const InputError&) {
    return text;  // It is for the tool to say that it expected another type.
  }
}

/// Reads up to the `>` that ends a tag.
std::string read_tag_name(std::string_view& rest) {
  const size_t end = std::min(rest.find_first_of("<>\n"), rest.size());
  std::string name(trimmed(rest.substr(0, end)));
  rest.remove_prefix(end);
  require_input(!name.empty() && take(rest, ">"), "expected a name and '>' after '='");
  return name;
}

/// Values are not escaped, so `</parameter>` ends one only if the call's next tag follows.
std::string_view read_parameter_value(std::string_view& rest) {
  for (size_t end = 0; (end = find_text(rest, kParameterClose, end)) != kNowhere; ++end) {
    const std::string_view after = trim_start(rest.substr(end + kParameterClose.size()));
    if (!after.starts_with(kParameterOpen) && !after.starts_with(kFunctionClose)) continue;
    std::string_view value = rest.substr(0, end);
    rest = after;
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    return value;
  }
  rest.remove_prefix(rest.size());
  throw InputError("a parameter is not followed by ", kParameterClose, " and ", kFunctionClose);
}

ToolCall read_function_tags(std::string_view& rest, const Json& tools) {
  require_input(take(rest, "<function="), "expected <function=NAME>");
  std::string name = read_tag_name(rest);
  const Json& properties = properties_of(name, tools);
  JsonMembers arguments;
  while (take(rest, kParameterOpen)) {
    const std::string key = read_tag_name(rest);
    arguments.emplace_back(key, typed_value(read_parameter_value(rest), member(properties, key)));
  }
  require_input(take(rest, kFunctionClose), "expected <parameter=KEY> or ", kFunctionClose);
  return {std::move(name), make_json_object(std::move(arguments))};
}

void read_tagged_calls(std::string_view rest, ToolCallFormat format, const Json& tools,
                       ParsedTurn& turn) {
  for (size_t open = 0; (open = find_text(rest, kToolCallOpen)) != kNowhere;) {
    turn.content += rest.substr(0, open);
    const std::string_view from_tag = rest.substr(open);
    rest = from_tag.substr(kToolCallOpen.size());
    try {
      ToolCall call = format == ToolCallFormat::kHermes ? call_from_json(read_json_object(rest))
                                                        : read_function_tags(rest, tools);
      require_input(take(rest, kToolCallClose) || trim_start(rest).empty(), "expected ",
                    kToolCallClose);
      turn.calls.push_back(std::move(call));
    } catch (const InputError& error) {
      turn.errors.emplace_back(error.what());
      turn.content += from_tag.substr(0, from_tag.size() - rest.size());
    }
  }
  turn.content += rest;
}

/// An answer in JSON is a call only if it has a name and arguments, and nothing but calls follows.
void read_bare_calls(std::string_view answer, ParsedTurn& turn) {
  std::string_view rest = answer;
  take(rest, kPythonTag);
  const bool looks_like_call = trim_start(rest).starts_with('{') &&
                               find_text(rest, "\"name\"") != kNowhere &&
                               (find_text(rest, "\"parameters\"") != kNowhere ||
                                find_text(rest, "\"arguments\"") != kNowhere);
  try {
    while (looks_like_call && !trim_start(rest).empty()) {
      turn.calls.push_back(call_from_json(read_json_object(rest)));
      take(rest, ";");
    }
  } catch (const InputError& error) {
    turn.errors.emplace_back(error.what());
    turn.calls.clear();
  }
  if (turn.calls.empty()) turn.content += answer;
}

}  // namespace

size_t ToolCallParser::answer_start(std::string_view text) const {
  if (!starts_in_reasoning_ && !trim_start(text).starts_with(kThinkOpen)) return 0;
  const size_t close = find_text(text, kThinkClose);
  return close == kNowhere ? text.size() : close + kThinkClose.size();
}

ParsedTurn ToolCallParser::parse(std::string_view text) const {
  const size_t start = answer_start(text);
  ParsedTurn turn{std::string(text.substr(0, start))};
  if (format_ == ToolCallFormat::kLlama) {
    read_bare_calls(text.substr(start), turn);
  } else {
    read_tagged_calls(text.substr(start), format_, *tools_, turn);
  }
  if (!turn.calls.empty()) turn.content.resize(trim_end(turn.content).size());
  return turn;
}

std::string_view ToolCallParser::settled_content(std::string_view text) const {
  const size_t start = answer_start(text);
  size_t end = text.size();
  if (format_ == ToolCallFormat::kLlama) {
    const std::string_view answer = trim_start(text.substr(start));
    if (answer.starts_with('{') || kPythonTag.starts_with(answer.substr(0, kPythonTag.size()))) {
      end = start;
    }
  } else {
    end = std::min(find_text(text, kToolCallOpen, start), end - begun_bytes(text, kToolCallOpen));
  }
  return trim_end(text.substr(0, end));
}

std::string tool_call_id(int64_t turn, size_t call) { return concat("call_", turn, "_", call); }

Json assistant_message(const ParsedTurn& parsed, int64_t turn) {
  Json message = {{"role", "assistant"}, {"content", parsed.content}};
  for (size_t i = 0; i < parsed.calls.size(); ++i) {
    const auto& [name, arguments] = parsed.calls[i];
    message["tool_calls"].push_back({{"id", tool_call_id(turn, i)},
                                     {"type", "function"},
                                     {"function", {{"name", name}, {"arguments", arguments}}}});
  }
  return message;
}

}  // namespace ebb::detail
