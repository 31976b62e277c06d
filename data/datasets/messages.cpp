#include "data/datasets/messages.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/text.h"
#include "data/chat/conventions.h"
#include "data/datasets/json_values.h"

namespace ebb::datasets {
namespace {

using namespace detail;
using Names = std::vector<std::string>;

/// The role of a message whose content spells tool calls, as in ShareGPT files.
const std::string kCalling = "function_call";

const std::map<std::string, std::string> kRoles = {
    {kSystem, kSystem},       {"developer", kSystem},  {kUser, kUser},
    {"human", kUser},         {"prompter", kUser},     {kAssistant, kAssistant},
    {"gpt", kAssistant},      {"chatgpt", kAssistant}, {"model", kAssistant},
    {"ai", kAssistant},       {"bot", kAssistant},     {"chatbot", kAssistant},
    {kCalling, kCalling},     {"tool_call", kCalling}, {kTool, kTool},
    {"function", kTool},      {"observation", kTool},  {"ipython", kTool},
    {"tool_response", kTool}, {"tool_result", kTool},  {"function_response", kTool},
};
/// Some chat templates give these roles a form of their own.
const Names kTemplateRoles = {"developer", "observation", "ipython"};

const Names kContentFields = {"value", "parts"};
const Names kWeightFields = {kWeightField,     "loss",  "loss_mask", "loss_weight",
                             "step_loss_mask", "train", "training",  "trainable"};
const Names kTextParts = {"text", "input_text", "output_text"};
const Names kMediaParts = {"image",       "image_url", "input_image", "audio", "audio_url",
                           "input_audio", "video",     "video_url",   "file",  "input_file"};

bool is_one_of(std::string_view name, const Names& names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_absent(const Json& value) {
  return value.is_string() ? text_of(value).empty() : value.empty();
}

void standardise_role(Json& message) {
  const bool share_gpt = message.contains("from") && !message.contains("role");
  if (share_gpt) message["role"] = take_field(message, "from");
  require_input(message.contains("role") && message["role"].is_string(),
                "expected an object with a string 'role'");
  const std::string name = lower_case(std::string(trimmed(text_in(message, "role"))));
  const auto role = kRoles.find(name);
  if (role == kRoles.end()) {
    require_input(!share_gpt, "'from' is ", message["role"],
                  ", not one of: system, human, gpt, function_call, observation");
    return;
  }
  message["role"] = role->second;
  if (is_one_of(name, kTemplateRoles)) message[kGivenRoleField] = name;
}

/// Gemini's parts have no type, and are named by their one field.
std::string part_type(const Json& part) {
  if (part.is_string()) return "text";
  if (!part.is_object() || part.empty()) return part.type_name();
  return part.contains("type") ? std::string(text_in(part, "type")) : part.begin().key();
}

/// A tool may also return a list of plain data.
bool holds_parts(const Json& message) {
  const Json& content = message["content"];
  if (!content.is_array()) return false;
  const auto is_part = [](const Json& part) {
    const std::string type = part_type(part);
    return part.contains("type") &&
           (is_one_of(type, kTextParts) ? part.contains("text") : is_one_of(type, kMediaParts));
  };
  return !has_role(message, kTool) || (!content.empty() && std::ranges::all_of(content, is_part));
}

/// Ollama's messages hold images in a field, and OpenAI's hold audio in one.
void refuse_media_fields(const Json& message) {
  for (const std::string& field : kMediaFields) {
    require_input(!message.contains(field) || is_absent(message[field]), "it has the field '",
                  field, "', and only text is supported");
  }
}

void join_parts(Json& message) {
  std::string text;
  std::string reasoning;
  for (const Json& part : message["content"]) {
    const std::string type = part_type(part);
    const bool thinks = is_one_of(type, kReasoningFields);
    require_input(thinks || is_one_of(type, kTextParts), "its content has a part of type ",
                  excerpt(type), ", and only text is supported");
    const std::string field = thinks && part.contains(type) ? type : "text";
    const Json& piece = part.contains(field) ? part[field] : part;
    require_input(piece.is_string(), "a part of its content has no string '", field, "'");
    (thinks ? reasoning : text) += text_of(piece);
  }
  message["content"] = std::move(text);
  if (!reasoning.empty()) message[kReasoningField] = std::move(reasoning);
}

/// Moves the calls that a ShareGPT turn spells as JSON, after any reasoning, to `tool_calls`.
void take_calls_from_content(Json& message) {
  Json calls = message["content"];
  std::string reasoning;
  if (const std::string_view text = text_of(calls); trimmed(text).starts_with(kThinkOpen)) {
    const size_t close = text.find(kThinkClose);
    if (close != std::string::npos) reasoning = text.substr(0, close + kThinkClose.size());
    calls = std::string(text.substr(reasoning.size()));
  }
  message["role"] = kAssistant;
  message["content"] = std::move(reasoning);
  message[kToolCallsField] = std::move(calls);
}

Json standard_call(Json call) {
  parse_json_text(call);
  require_input(call.is_object(), "expected a tool call as a JSON object, found ",
                call.is_string() ? excerpt(text_of(call)) : call.type_name());
  if (!call.contains("function")) {
    Json id = take_field(call, "id");
    call.erase("type");
    call = {{"type", "function"}, {"function", std::move(call)}};
    if (!id.is_null()) call["id"] = std::move(id);
  }
  if (!call.contains("type")) call["type"] = "function";
  Json& function = call["function"];
  parse_json_text(function);
  require_input(!text_in(function, "name").empty(), "a tool call has no 'name'");
  for (const char* other : {"parameters", "args"}) {
    if (!function.contains("arguments")) {
      if (Json given = take_field(function, other); !given.is_null()) {
        function["arguments"] = std::move(given);
      }
    }
  }
  Json& arguments = function["arguments"];
  if (arguments.is_null() || (arguments.is_string() && trimmed(text_of(arguments)).empty())) {
    arguments = Json::object();
  }
  return call;
}

void standardise_calls(Json& message) {
  Json calls = take_field(message, kToolCallsField);
  Json legacy = take_field(message, "function_call");
  parse_json_text(calls);
  if (is_absent(calls)) calls = std::move(legacy);
  if (is_absent(calls)) return;
  if (!calls.is_array()) calls = Json::array({std::move(calls)});
  for (Json& call : calls) call = standard_call(std::move(call));
  message[kToolCallsField] = std::move(calls);
}

void standardise_reasoning(Json& message) {
  Json reasoning;
  for (const std::string& field : kReasoningFields) {
    if (!message.contains(field)) continue;
    if (!join_text_parts(message[field]) && !message[field].is_string()) continue;
    Json given = take_field(message, field);
    if (reasoning.is_null() && !trimmed(text_of(given)).empty()) reasoning = std::move(given);
  }
  if (!reasoning.is_null()) message[kReasoningField] = std::move(reasoning);
}

/// Only the assistant's turns are ever trained, so the flags of the others say nothing.
void standardise_weight(Json& message) {
  double weight = 1;
  for (const std::string& field : kWeightFields) {
    const Json given = take_field(message, field);
    if (given.is_null() || !has_role(message, kAssistant)) continue;
    const std::optional<double> value = flag_value(given);
    require_input(value && *value >= 0, "'", field, "' must be true, false, 1 or 0, and is ",
                  excerpt(given.dump()));
    weight *= *value;
  }
  if (weight != 1) message[kWeightField] = weight;
}

/// Appends a message in the normal form. A turn that only spells tool calls joins the assistant's
/// turn before it.
void append_message(Json& messages, Json message) {
  parse_json_text(message);
  drop_null_fields(message, /*nested=*/false);
  standardise_role(message);
  for (const std::string& field : kContentFields) {
    if (message.contains(field) && message["content"].is_null()) {
      Json content = take_field(message, field);
      message["content"] = std::move(content);
    }
  }
  Json& content = message["content"];
  const bool speaks = !content.is_null();
  if (!speaks) content = "";
  if (!has_role(message, kTool) && is_one_of(text_in(content, "type"), kMediaParts)) {
    content = Json::array({content});  // A part without a list is refused like one in a list.
  }
  const bool only_calls = has_role(message, kCalling);
  if (only_calls) take_calls_from_content(message);
  if (holds_parts(message)) join_parts(message);
  if (!has_role(message, kTool)) join_text_parts(message["content"]);
  // A message that has nothing but a role and a content needs no more.
  if (message.size() > 2) {
    refuse_media_fields(message);
    standardise_calls(message);
    standardise_reasoning(message);
    standardise_weight(message);
  }
  const bool calls = message.contains(kToolCallsField);
  require_input(speaks || calls || message.contains(kReasoningField), "there is no 'content'");

  if (only_calls && calls && !messages.empty() && has_role(messages.back(), kAssistant) &&
      text_in(message, "content").empty() && !message.contains(kReasoningField) &&
      messages.back().value(kWeightField, 1.0) == message.value(kWeightField, 1.0)) {
    for (Json& call : message[kToolCallsField]) {
      messages.back()[kToolCallsField].push_back(std::move(call));
    }
  } else {
    messages.push_back(std::move(message));
  }
}

}  // namespace

bool is_known_message(const Json& value) {
  const std::string_view role = text_in(value, value.contains("role") ? "role" : "from");
  const auto has = [&](const std::string& field) { return value.contains(field); };
  return kRoles.contains(lower_case(std::string(role))) &&
         (has("content") || has(kToolCallsField) || std::ranges::any_of(kContentFields, has));
}

bool join_text_parts(Json& value) {
  const auto is_text = [](const Json& part) {
    return is_one_of(text_in(part, "type"), kTextParts) && part.contains("text") &&
           part["text"].is_string();
  };
  std::string text;
  if (is_text(value)) {
    text = text_in(value, "text");
  } else if (value.is_array() && !value.empty() && std::ranges::all_of(value, is_text)) {
    for (const Json& part : value) text += text_in(part, "text");
  } else {
    return false;
  }
  value = std::move(text);
  return true;
}

Json make_message(const std::string& role, const Json& content) {
  return {{"role", role}, {"content", content}};
}

bool has_role(const Json& message, const std::string& role) {
  return message["role"].get_ref<const std::string&>() == role;
}

int64_t last_user_message(const Json& messages) {
  for (int64_t index = std::ssize(messages) - 1; index >= 0; --index) {
    if (has_role(messages[index], kUser)) return index;
  }
  throw InputError("no message is the user's");
}

void drop_null_fields(Json& value, bool nested) {
  if (!value.is_structured()) return;
  if (nested) {
    for (Json& item : value) drop_null_fields(item, nested);
  }
  if (!value.is_object() || std::ranges::none_of(value, &Json::is_null)) return;
  JsonMembers kept;  // Erasing them one by one would take quadratic time.
  for (auto& [key, item] : value.get_ref<Json::object_t&>()) {
    // Some templates know a call of a tool by its null content.
    if (!item.is_null() || (key == "content" && value.contains("role"))) {
      kept.emplace_back(key, std::move(item));
    }
  }
  value = make_json_object(std::move(kept));
}

Json standard_messages(Json messages) {
  require_input(!messages.empty(), "expected a list of at least one message, found an empty list");
  Json standard = Json::array();
  int64_t number = 0;
  for (Json& given : messages) {
    with_context("message " + std::to_string(++number),
                 [&] { append_message(standard, std::move(given)); });
  }
  return standard;
}

}  // namespace ebb::datasets
