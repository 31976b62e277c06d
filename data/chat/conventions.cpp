#include "data/chat/conventions.h"

#include "core/error.h"

namespace ebb::detail {
namespace {

using Rendered = std::optional<std::string>;

const std::string kName = "ebb_name";
const std::string kValue = "ebb_value";
const std::string kCallId = "call00001";
const std::string kArgumentText = R"({"key":"ebb_value"})";

/// Returns nothing if the template refuses the messages, which follow one of the user's.
Rendered try_render(const ChatTemplate& chat, Json messages, const Json& variables = Json::object(),
                    bool add_generation_prompt = false) {
  messages.insert(messages.begin(), Json{{"role", "user"}, {"content", "?"}});
  try {
    return chat.render(messages, add_generation_prompt, variables);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool shows(const Rendered& text, const std::string& part) {
  return text && text->find(part) != std::string::npos;
}

/// An object that is printed without `tojson` comes out in Python's single quotes.
bool shows_object(const Rendered& text) {
  return shows(text, kValue) && !shows(text, "'key': '" + kValue);
}

Json offer_tool(const std::string& name, bool nested) {
  Json tool = Json::parse(R"({"name": "", "description": "?", "parameters": {"type": "object",
      "properties": {"key": {"type": "string", "description": "?"}}, "required": ["key"]}})");
  tool["name"] = name;
  if (nested) tool = {{"type", "function"}, {"function", tool}};
  return {{"tools", Json::array({tool})}};
}

/// Renders a tool call in the given form, and then its `result` if that is not null. `fields` are
/// added to the assistant's message.
Rendered render_call(const ChatTemplate& chat, const ChatConventions& form, const Json& arguments,
                     const Json& result = nullptr, const Json& fields = Json::object()) {
  Json call = {{"name", kName}, {"arguments", arguments}};
  if (!form.needs_flat_calls) call = {{"type", "function"}, {"function", call}};
  if (form.needs_call_ids) call["id"] = kCallId;
  Json messages = Json::array();
  messages.push_back({{"role", "assistant"},
                      {"content", form.needs_null_content ? Json() : Json("")},
                      {"tool_calls", Json::array({call})}});
  messages[0].update(fields);
  if (!result.is_null()) {
    messages.push_back({{"role", "tool"}, {"tool_call_id", kCallId}, {"content", result}});
  }
  return try_render(chat, std::move(messages), offer_tool("offered", /*nested=*/true));
}

/// Finds the first form of a tool call that the template writes, starting with the usual one.
ChatConventions probe_calls(const ChatTemplate& chat) {
  const Json object = {{"key", kValue}};
  ChatConventions fallback;
  for (int choice = 0; choice < 8; ++choice) {
    ChatConventions form{.needs_call_ids = (choice & 1) != 0,
                         .needs_flat_calls = (choice & 2) != 0,
                         .needs_null_content = (choice & 4) != 0};
    const Rendered from_object = render_call(chat, form, object);
    const Rendered from_text = render_call(chat, form, kArgumentText);
    if (!shows(from_object, kName) && !shows(from_text, kName)) {
      if (from_object || from_text) fallback.writes_tool_calls = false;
      continue;
    }
    // Gemma 4's template would put the text inside braces of its own.
    form.takes_argument_text =
        shows(from_text, kArgumentText) && !shows(from_text, "{" + kArgumentText);
    form.takes_argument_objects = shows_object(from_object) || !form.takes_argument_text;
    form.takes_result_objects = shows_object(
        render_call(chat, form, form.takes_argument_objects ? Json::object() : Json("{}"), object));
    return form;
  }
  return fallback;
}

std::string probe_call_end(const ChatTemplate& chat, ChatConventions form) {
  form.needs_call_ids = true;
  const Rendered answered = render_call(chat, form, Json::object(), kValue);
  if (!shows(answered, kName) || !shows(answered, kValue)) return "";
  for (const std::string_view end : {kHarmonyCallEnd, kGemmaCallEnd, kGlmCallEnd}) {
    if (answered->find(end, answered->find(kName)) < answered->find(kValue))
      return std::string(end);
  }
  return "";
}

bool shows_system_tools(const ChatTemplate& chat) {
  const Json system = {{"role", "system"}, {"content", "?"}, {"tools", kName}};
  return shows(try_render(chat, Json::array({system})), "<|tool|>" + kName);
}

}  // namespace

ChatConventions ChatConventions::probe(const ChatTemplate& chat) {
  ChatConventions found = probe_calls(chat);

  const Rendered nested = try_render(chat, Json::array(), offer_tool(kName, /*nested=*/true));
  const Rendered flat = try_render(chat, Json::array(), offer_tool(kName, /*nested=*/false));
  found.writes_tools = shows(nested, kName) || shows(flat, kName) || (!nested && !flat);
  found.needs_nested_tools = shows(nested, kName) && !shows(flat, kName);
  if (!found.writes_tools && shows_system_tools(chat)) {
    found.writes_tools = found.reads_tools_in_system_message = true;
    if (!found.writes_tool_calls) found.inline_calls = InlineCalls::kPhi4Mini;
  } else if (!found.writes_tool_calls && shows(nested, concat(kToolCallOpen, "\n{\"name\""))) {
    found.inline_calls = InlineCalls::kHermes;  // SmolLM3's template only asks for this format.
  }
  found.call_end = probe_call_end(chat, found);
  // Gemma 4's template names a result after the call that has its id.
  if (found.call_end == kGemmaCallEnd) found.needs_call_ids = true;

  const auto render_one = [&](const Json& message) {
    return try_render(chat, Json::array({message}));
  };
  found.writes_any_role = shows(render_one({{"role", kName}, {"content", "?"}}), kName);
  if (const Rendered last = render_one({{"role", "assistant"}, {"content", kValue}});
      shows(last, kValue)) {
    found.after_last_turn = last->substr(last->rfind(kValue) + kValue.size());
  }
  for (const std::string& field : kReasoningFields) {
    // Gemma 4's first templates write reasoning only in a turn with calls.
    if (shows(render_one({{"role", "assistant"}, {"content", "?"}, {field, kValue}}), kValue) ||
        shows(render_call(chat, found, Json::object(), nullptr, {{field, kValue}}), kValue)) {
      found.reasoning_field = field;
      break;
    }
  }
  if (!found.reasoning_field.empty()) {
    const auto accepts = [&](const std::string& text) {
      const Json fields = {{"content", text}, {found.reasoning_field, "?"}};
      return render_call(chat, found, Json::object(), nullptr, fields).has_value();
    };
    found.refuses_text_with_reasoned_calls = accepts("") && !accepts("?");
  }
  found.knows_think_tags = chat.mentions(kThinkClose);
  found.breaks_lines_at_think_tags =
      chat.mentions(kThinkOpen + "\n") || chat.mentions(kThinkOpen + "\\n");
  const std::string asking = try_render(chat, Json::array(), Json::object(), true).value_or("");
  const size_t open = asking.rfind(kThinkOpen);
  if (open != std::string::npos &&
      asking.find_first_not_of(" \n", open + kThinkOpen.size()) == std::string::npos) {
    found.think_opening = asking.substr(open);
  }
  return found;
}

}  // namespace ebb::detail
