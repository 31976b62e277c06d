#include "data/chat/chat_template.h"

#include "core/json.h"
#include "core/text.h"
#include "data/chat/jinja/evaluator.h"
#include "data/chat/jinja/parser.h"
#include "data/chat/template_files.h"

namespace ebb {
namespace {

using jinja::Value;

Value to_value(const Json& json, int depth = 0) {
  jinja::check(depth <= jinja::kMaxNesting, "they are nested too deeply");
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number()) {
    jinja::check(!json.is_number_unsigned() || json.get<uint64_t>() <= INT64_MAX, json,
                 " is beyond a signed 64-bit integer");
    return json.get<int64_t>();
  }
  if (json.is_string()) {
    Value text = json.get<std::string>();
    jinja::check(find_invalid_utf8(text.string()) == std::string::npos, "a string is not UTF-8");
    return text;
  }
  if (json.is_array()) {
    jinja::List items;
    for (const Json& item : json) items.push_back(to_value(item, depth + 1));
    return Value::list(std::move(items));
  }
  if (json.is_object()) {
    jinja::Dict entries;
    for (const auto& [key, item] : json.items()) {
      entries.emplace_back(key, to_value(item, depth + 1));
    }
    return Value::dict(entries);
  }
  return {};
}

void check_messages(const Json& messages) {
  require_input(messages.is_array() && !messages.empty(),
                "expected a list of at least one message, found ",
                messages.is_array() ? "an empty list" : messages.type_name());
  // Many templates would skip such a message without a word.
  for (size_t i = 0; i < messages.size(); ++i) {
    require_input(messages[i].contains("role") && messages[i]["role"].is_string(), "message ",
                  i + 1, " is not an object with a string 'role'");
  }
}

}  // namespace

struct ChatTemplate::Parts {
  TemplateFiles files;
  jinja::Program program;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

bool ChatTemplate::exists_in(const fs::path& folder) { return TemplateFiles::exist_in(folder); }

ChatTemplate ChatTemplate::load(const fs::path& folder) {
  TemplateFiles files = TemplateFiles::read(folder);
  jinja::Program program = jinja::parse(files.chat.text, files.chat.origin);
  return ChatTemplate(std::make_shared<Parts>(Parts{std::move(files), std::move(program)}));
}

ChatTemplate ChatTemplate::load(const fs::path& folder, const TemplateSource& source) {
  return ChatTemplate(std::make_shared<Parts>(
      Parts{TemplateFiles::read(folder, source), jinja::parse(source.text, source.origin)}));
}

bool ChatTemplate::mentions(std::string_view text) const {
  return parts_->files.chat.text.find(text) != std::string::npos;
}

std::string ChatTemplate::render(const Json& messages, bool add_generation_prompt) const {
  return render(messages, add_generation_prompt, Json::object());
}

std::string ChatTemplate::render(const Json& messages, bool add_generation_prompt,
                                 const Json& variables) const {
  check_messages(messages);
  require_input(variables.is_object(), "a chat template's variables must be an object, found ",
                variables.type_name());
  jinja::Variables context = {{"tools", Value()}, {"documents", Value()}};
  for (const auto& [name, token] : parts_->files.special_tokens) context[name] = token;
  try {
    for (const auto& [name, value] : variables.items()) context[name] = to_value(value);
    context["messages"] = to_value(messages);
  } catch (const jinja::Failure& failure) {
    throw InputError("cannot render the messages: ", failure.what());
  }
  context["add_generation_prompt"] = add_generation_prompt;

  const auto& tool_use = parts_->files.tool_use;
  if (tool_use && !context["tools"].is(jinja::Type::kNone)) {
    // Parsed only now, so that what it lacks cannot stop a job without tools.
    return jinja::render(jinja::parse(tool_use->text, tool_use->origin), std::move(context));
  }
  return jinja::render(parts_->program, std::move(context));
}

}  // namespace ebb
