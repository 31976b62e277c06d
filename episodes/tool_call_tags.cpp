// The formats that put each argument in tags of its own: Qwen3.5's and GLM-4.5's.
#include "episodes/tool_call_readers.h"

namespace ebb::detail::call_syntax {
namespace {

constexpr std::string_view kParameterOpen = "<parameter=";
constexpr std::string_view kParameterClose = "</parameter>";
constexpr std::string_view kFunctionClose = "</function>";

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

/// The templates write a string as it is, and other values as JSON or as Python prints them.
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
  std::string name(take_until(rest, "<>\n"));
  require_input(!name.empty() && take(rest, ">"), "expected a name and '>' after '='");
  return name;
}

/// Values are not escaped, so `close` ends one only if the next argument or the call's end follows.
std::string_view read_value(std::string_view& rest, std::string_view close,
                            std::string_view next_argument, std::string_view call_close) {
  for (size_t end = 0; (end = find_text(rest, close, end)) != kNowhere; ++end) {
    const std::string_view after = trim_start(rest.substr(end + close.size()));
    if (!after.empty() && !after.starts_with(next_argument) && !after.starts_with(call_close))
      continue;
    return std::exchange(rest, after).substr(0, end);
  }
  rest.remove_prefix(rest.size());
  throw InputError("a parameter is not followed by ", close, " and ", call_close);
}

}  // namespace

ToolCall read_qwen35_call(std::string_view& rest, const Json& tools) {
  require_input(take(rest, "<function="), "expected <function=NAME>");
  std::string name = read_tag_name(rest);
  const Json& properties = properties_of(name, tools);
  JsonMembers arguments;
  while (take(rest, kParameterOpen)) {
    const std::string key = read_tag_name(rest);
    std::string_view value = read_value(rest, kParameterClose, kParameterOpen, kFunctionClose);
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    arguments.emplace_back(key, typed_value(value, member(properties, key)));
  }
  require_input(take(rest, kFunctionClose), "expected <parameter=KEY> or ", kFunctionClose);
  return {std::move(name), make_json_object(std::move(arguments))};
}

ToolCall read_glm_call(std::string_view& rest, const Json& tools) {
  std::string name = read_name(rest);
  const Json& properties = properties_of(name, tools);
  JsonMembers arguments;
  while (take(rest, kGlmKeyOpen)) {
    const std::string key(take_until(rest, "<"));
    require_input(!key.empty() && take(rest, kGlmKeyClose) && take(rest, kGlmValueOpen),
                  "expected a name, ", kGlmKeyClose, " and ", kGlmValueOpen, " after ",
                  kGlmKeyOpen);
    const std::string_view value = read_value(rest, kGlmValueClose, kGlmKeyOpen, kToolCallClose);
    arguments.emplace_back(key, typed_value(value, member(properties, key)));
  }
  return {std::move(name), make_json_object(std::move(arguments))};
}

}  // namespace ebb::detail::call_syntax
