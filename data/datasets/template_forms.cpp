#include "data/datasets/template_forms.h"

#include <deque>
#include <map>
#include <set>

#include "core/error.h"
#include "data/datasets/coverage.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "data/datasets/optional_columns.h"
#include "data/datasets/reasoning.h"

namespace ebb::detail {
namespace {

using namespace datasets;

void adapt_role(Json& message, TextEncoder& encoder) {
  const Json given = take_field(message, kGivenRoleField);
  if (!given.is_string()) return;
  const std::string name = given;
  const ChatTemplate& chat = encoder.chat_template();
  // `ipython` is a model's own name for the role, while the others are the names of data formats.
  if (chat.mentions("'" + name + "'") || chat.mentions('"' + name + '"') ||
      (name == "ipython" && encoder.conventions().writes_any_role)) {
    message["role"] = name;
  }
}

void adapt_arguments(Json& arguments, const ChatConventions& form, Findings& findings) {
  // Text with `\u` escapes is written anew, or the model would learn to escape every accent.
  const bool keeps_text =
      form.takes_argument_text && text_of(arguments).find("\\u") == std::string::npos;
  if (arguments.is_string() && !keeps_text && !parse_json_text(arguments)) {
    findings.note("a tool call's arguments are text that is no JSON object",
                  excerpt(text_of(arguments)), "Correct them in the file");
  }
  if (!arguments.is_string() && !form.takes_argument_objects) arguments = json_text(arguments);
}

/// Mistral's templates ask for nine letters or digits.
std::string make_call_id(int64_t number) {
  return "call" + std::to_string(100000 + number).substr(1);
}

/// Gives an id to each call that lacks one, and to each result the id of the oldest open call.
void add_call_ids(Json& messages) {
  std::deque<Json> open;
  int64_t made = 0;
  for (Json& message : messages) {
    if (message.contains(kToolCallsField)) {
      open.clear();
      for (Json& call : message[kToolCallsField]) {
        if (is_blank(call["id"])) call["id"] = make_call_id(++made);
        open.push_back(call["id"]);
      }
    } else if (has_role(message, kTool) && !open.empty()) {
      if (!message.contains("tool_call_id")) message["tool_call_id"] = open.front();
      open.pop_front();
    }
  }
}

bool template_accepts(const Json& messages, const Json& variables, TextEncoder& encoder) {
  try {
    encoder.render(messages, false, variables);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// Replaces the ids of calls and their results, which stay paired.
void renumber_call_ids(Json& messages) {
  std::map<std::string, std::string> made;
  const auto renumber = [&](Json& id) {
    id = made.emplace(id.dump(), make_call_id(std::ssize(made) + 1)).first->second;
  };
  for (Json& message : messages) {
    if (message.contains("tool_call_id")) renumber(message["tool_call_id"]);
    if (!message.contains(kToolCallsField)) continue;
    for (Json& call : message[kToolCallsField]) renumber(call["id"]);
  }
}

/// Moves a message's calls to the end of its content, spelled as the model would write them.
void inline_calls(Json& message, InlineCalls format) {
  Json calls = Json::array();
  for (Json& call : take_field(message, kToolCallsField)) {
    Json& function = call["function"];
    calls.push_back({{"name", function["name"]}, {"arguments", std::move(function["arguments"])}});
  }
  std::string text(text_in(message, "content"));
  if (format == InlineCalls::kPhi4Mini) {
    text += concat(kPhiCallsOpen, json_text(calls), kPhiCallsClose);
  } else {
    for (const Json& call : calls) {
      if (!text.empty() && !text.ends_with('\n')) text += '\n';
      text += concat(kToolCallOpen, '\n', json_text(call), '\n', kToolCallClose);
    }
  }
  message["content"] = std::move(text);
}

void adapt_calls(Json& message, const ChatConventions& form, Findings& findings) {
  for (Json& call : message[kToolCallsField]) {
    adapt_arguments(call["function"]["arguments"], form, findings);
    if (form.needs_flat_calls) call.update(take_field(call, "function"));
  }
  if (form.inline_calls != InlineCalls::kNone) return inline_calls(message, form.inline_calls);
  // gpt-oss's template writes either the text or the reasoning, in the analysis channel.
  if (form.refuses_text_with_reasoned_calls && !text_in(message, form.reasoning_field).empty() &&
      !text_in(message, "content").empty()) {
    message[form.reasoning_field] =
        concat(text_in(message, form.reasoning_field), "\n\n", text_in(message, "content"));
    message["content"] = "";
  }
  if (form.needs_null_content && trimmed(text_in(message, "content")).empty()) {
    message["content"] = nullptr;
  }
}

bool writes_message(Json messages, size_t index, const Json& variables, TextEncoder& encoder) {
  const std::string mark = "@ebb-role@";
  messages[index]["content"] = mark;
  return encoder.render(messages, false, variables).find(mark) != std::string::npos;
}

/// Many templates skip a role that they do not know, without an error.
void check_roles(Json& messages, const Json& variables, TextEncoder& encoder, Findings& findings) {
  std::set<std::string> checked;
  bool skips_results = false;
  for (size_t index = 0; index < messages.size(); ++index) {
    const std::string role = messages[index]["role"];
    if (role == kSystem || role == kUser || role == kAssistant || !checked.insert(role).second ||
        writes_message(messages, index, variables, encoder)) {
      continue;
    }
    require_input(role == kTool, "message ", index + 1, " has the role ", excerpt(role),
                  ", which the chat template leaves out; use system, user, assistant or tool, or "
                  "set data.chat_template to a template that writes this role");
    note_left_out("a tool's result", longest_text(messages[index]["content"]), findings);
    skips_results = true;
  }
  if (skips_results) {
    std::erase_if(messages.get_ref<Json::array_t&>(),
                  [](const Json& message) { return has_role(message, kTool); });
  }
}

}  // namespace

void adapt_variables(Json& variables, TextEncoder& encoder, Findings& findings) {
  if (variables.contains(kToolsColumn) && variables[kToolsColumn].is_array() &&
      encoder.conventions().needs_nested_tools) {
    for (Json& tool : variables[kToolsColumn]) {
      if (!tool.contains("function")) tool = {{"type", "function"}, {"function", std::move(tool)}};
    }
  }
  if (!variables.contains(kThinkingSwitch) || encoder.chat_template().mentions(kThinkingSwitch)) {
    return;
  }
  if (!encoder.chat_template().mentions("thinking")) {
    findings.note("enable_thinking is set, but the chat template has no such switch", "",
                  "Set data.chat_template to a template that has one");
  } else if (!variables.contains("thinking")) {
    const Json value = variables[kThinkingSwitch];
    variables["thinking"] = value;  // DeepSeek's and Granite's templates call it so.
  }
}

void adapt_messages(Json& messages, const Json& variables, TextEncoder& encoder,
                    Findings& findings) {
  const auto calls = [](const Json& message) { return message.contains(kToolCallsField); };
  const bool needs_ids =
      std::ranges::any_of(messages, calls) && encoder.conventions().needs_call_ids;
  if (needs_ids) add_call_ids(messages);
  for (Json& message : messages) {
    if (Json& content = message["content"]; !content.is_string() && !content.is_null()) {
      const bool is_result = has_role(message, kTool) && content.is_structured();
      if (!is_result || !encoder.conventions().takes_result_objects) content = json_text(content);
    }
    if (has_reasoning(message)) adapt_reasoning(message, encoder.conventions());
    if (calls(message)) adapt_calls(message, encoder.conventions(), findings);
    adapt_role(message, encoder);
  }
  if (needs_ids && !template_accepts(messages, variables, encoder)) renumber_call_ids(messages);
  check_roles(messages, variables, encoder, findings);
}

}  // namespace ebb::detail
